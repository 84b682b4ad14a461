// The detail panel: one segment's rating, balises, metrics and evidence.

const formatPercent = (fraction) => `${Number((fraction * 100).toFixed(1))} %`;
const formatMetric = (value, unit = "") => (value === Infinity ? "no solution" : `${value.toFixed(1)}${unit}`);

// Returns segment i's metrics by heading, each as [label, value, formatter, exceeds the recipe's limit].
function listMetrics(survey, i) {
  const s = Object.fromEntries(Object.entries(survey.segments).map(([name, values]) => [name, values[i]]));
  const { limits } = survey;
  const level_m = s.protection_level_p95_m;
  return {
    "Whole segment, over ten days: the worst of its positions": [
      ["Availability", s.availability, formatPercent, s.availability < limits.suitable],
      ["On the worst day", s.worst_day_availability, formatPercent],
      ["Fewest satellites", s.los_min, String],
      ["PDOP, 95 %", s.pdop_p95, formatMetric, s.pdop_p95 > limits.pdop],
      ["Protection level, 95 %", level_m, (value) => formatMetric(value, " m"), level_m > limits.protection_level_m],
      s.n_runs > 1
        ? [`${s.n_runs} runs differ by`, s.disagreement, formatPercent]
        : ["Median satellites", s.los_median, String],
    ],
    "Whole segment, when filmed": [
      ["Fewest in sight", s.n_los_min, String],
      ["Most blocked", s.n_nlos_max, String],
      ["Highest PDOP", s.pdop_max, formatMetric],
    ],
  };
}

function renderMetricGroup([heading, metrics]) {
  const items = metrics
    .filter(([, value]) => !Number.isNaN(value))
    .map(([label, value, format, exceedsLimit]) =>
      createElement(
        "div",
        "",
        createElement("dt", "", label),
        createElement("dd", exceedsLimit ? "out-of-limit" : "", format(value)),
      ),
    );
  return items.length ? [createElement("h3", "", heading), createElement("dl", "", ...items)] : [];
}

// Copies the balise's row of the table, so that both show the same values.
function renderBalise(index) {
  const row = getElement(`balise-${index}`);
  const copyCell = (className) => [...row.querySelector(`.${className}`).cloneNode(true).childNodes];
  const items = [...row.querySelectorAll("[data-label]:not(:empty)")].map(({ dataset, textContent }) =>
    createElement("div", "", createElement("dt", "", dataset.label), createElement("dd", "", textContent)),
  );
  return createElement(
    "div",
    "balise-card",
    createElement("h3", "", row.querySelector(".name").textContent, createElement("span", "", ...copyCell("kind"))),
    createElement("p", "", ...copyCell("why")),
    createElement("dl", "", ...items),
  );
}

function describeZones(survey, i) {
  const directions = survey.getZoneDirections(i);
  if (directions.length) return `In a zone for virtual balises: ${directions.join(" and ")}.`;
  return survey.getRating(i) === "suitable"
    ? "No virtual balise here: too near poor or unsurveyed track or a switch, or in an excluded zone."
    : "";
}

function showDetail(survey, i) {
  const [rating, reason] = [survey.getRating(i), survey.reasons[survey.segments.reason[i]]];
  getElement("location").textContent = `${survey.getSection(i).name}, ${survey.formatSpan(i)}`;
  getElement("verdict").replaceChildren(
    createElement("i", `swatch ${rating}`),
    createElement("b", "", rating),
    reason && ` – ${reason}`,
  );
  getElement("zone-status").textContent = describeZones(survey, i);
  getElement("segment-balises").replaceChildren(
    ...survey.balises.flatMap(({ segment }, index) => (segment === i ? [renderBalise(index)] : [])),
  );
  // An unknown segment's metrics come from the part that has evidence, and do not hold for the rest.
  const groups = rating === "unknown" ? [] : Object.entries(listMetrics(survey, i));
  getElement("metrics").replaceChildren(...groups.flatMap(renderMetricGroup));
  const hasPosition = !Number.isNaN(survey.segments.worst_distance_m[i]);
  getElement("command-purpose").textContent = hasPosition
    ? "This command draws the worst position and lists its satellites:"
    : "There is no evidence here. This command names the nearest:";
  getElement("command").textContent = survey.formatInspectCommand(i);
  getElement("previous").disabled = i === 0;
  getElement("next").disabled = i === survey.count - 1;

  const evidence = getElement(`evidence-${i}`);
  getElement("evidence").replaceChildren(evidence ? evidence.content.cloneNode(true) : "");
  const neighbours = survey.evidenceIndices.filter((other) => survey.getChain(other) === survey.getChain(i));
  const nearest = neighbours.sort((a, b) => Math.abs(a - i) - Math.abs(b - i))[0];
  getElement("no-evidence").hidden = Boolean(evidence);
  getElement("evidence-limit").hidden = !hasPosition;
  getElement("nearest-evidence").textContent =
    nearest === undefined ? "" : `The nearest pictures are at ${survey.formatSpan(nearest)}.`;
  getElement("nearest-evidence").href = formatFragment(survey, nearest ?? i);
}
