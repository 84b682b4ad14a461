// Selections as URL fragments: #on=ROUTE&at=METRES for a segment, #balise=NAME for a balise.

const CONTEXT_SEGMENTS = 25;

function formatFragment(survey, i) {
  const { from_m, to_m } = survey.segments;
  return `#${new URLSearchParams({ on: survey.getSection(i).route, at: Number(((from_m[i] + to_m[i]) / 2).toFixed(3)) })}`;
}

const formatBaliseFragment = ({ name }) => `#${new URLSearchParams({ balise: name })}`;

// Returns the selected segment's index, -1 if the survey lacks it, or null if the fragment is not a selection.
function parseFragment(survey, fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  if (parameters.has("balise"))
    return survey.balises.find(({ name }) => name === parameters.get("balise"))?.segment ?? -1;
  if (!parameters.has("on")) return null;
  const [route, at_m] = [parameters.get("on"), parseFloat(parameters.get("at"))];
  const { from_m, to_m } = survey.segments;
  return from_m.findIndex((start_m, i) => start_m <= at_m && at_m <= to_m[i] && survey.getSection(i).route === route);
}

// Returns the index range to show for segment i: its whole interval if it is not suitable, and some context.
function findContextRange(survey, i) {
  const chain = survey.getChain(i);
  const isUnknown = (index) => survey.getRating(index) === "unknown";
  const isInInterval = (index) => survey.getRating(index) !== "suitable" && isUnknown(index) === isUnknown(i);
  let [first, last] = [i, i];
  while (first > chain.first && isInInterval(first)) first--;
  while (last < chain.last && isInInterval(last)) last++;
  return [Math.max(chain.first, first - CONTEXT_SEGMENTS), Math.min(chain.last, last + CONTEXT_SEGMENTS)];
}

// Calls `onNavigate` on load and whenever the fragment changes. Back returns the focus to the link that was followed.
function watchHistory(onNavigate) {
  const links = [...document.querySelectorAll("main a[href^='#']")];
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link) return;
    // A link to the current fragment fires no popstate event.
    if (link.hash === location.hash) onNavigate({ reveal: true });
    else history.replaceState({ linkIndex: links.indexOf(link) }, "");
  });
  addEventListener("popstate", ({ state }) => {
    const link = links[state?.linkIndex];
    const isOutsideExplorer = Boolean(link) && !link.closest("#explore");
    onNavigate({ reveal: !isOutsideExplorer });
    if (isOutsideExplorer) link.focus();
  });
  onNavigate({ reveal: true });
}
