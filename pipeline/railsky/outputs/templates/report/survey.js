// The survey data: one array per column, with sections concatenated on one distance axis. `i` is a segment index.

function decodeDeltas({ decimals, deltas }) {
  const values = new Float64Array(deltas.length);
  let sum = 0;
  deltas.forEach((delta, i) => {
    if (delta === null) values[i] = NaN;
    else if (delta === "inf") values[i] = Infinity;
    else values[i] = (sum += delta) / 10 ** decimals;
  });
  return values;
}

const decodeColumns = (columns) =>
  Object.fromEntries(Object.entries(columns).map(([name, c]) => [name, decodeDeltas(c)]));
const getElement = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

// Children are appended as nodes or text, never parsed as markup.
function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Returns the smallest 1, 2 or 5 times a power of ten that is at least `minStep`.
function roundUpToTickStep(minStep) {
  const power = 10 ** Math.floor(Math.log10(minStep));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
}

class Survey {
  constructor(data) {
    Object.assign(this, data, { segments: decodeColumns(data.segments), vertices: decodeColumns(data.vertices) });
    const { from_m, to_m, section } = this.segments;
    this.count = from_m.length;
    this.chains = [];
    this.axis_m = new Float64Array(this.count + 1);
    for (let i = 0; i < this.count; i++) {
      this.axis_m[i + 1] = this.axis_m[i] + to_m[i] - from_m[i];
      this.sections[section[i]].first ??= i;
      this.sections[section[i]].last = i;
      (this.chains[this.getSection(i).chain] ??= { first: i }).last = i;
    }
    const templates = document.querySelectorAll("template[id^='evidence-']");
    this.evidenceIndices = [...templates].map(({ id }) => Number(id.split("-")[1]));
    this.zones = this.zones.filter(({ segment }) => segment >= 0);
    for (const zone of this.zones)
      zone.span_m = [zone.from_m, zone.to_m]
        .map((at_m) => this.toAxisPosition(zone.segment, at_m))
        .sort((a, b) => a - b);
  }

  getRating(i) {
    return this.ratings[this.segments.rating[i]];
  }

  getSection(i) {
    return this.sections[this.segments.section[i]];
  }

  // Returns the index range of the connected sections that contain segment i.
  getChain(i) {
    return this.chains[this.getSection(i).chain];
  }

  getVertices(i) {
    const points = [];
    for (let v = this.segments.first_vertex[i]; v < this.segments.first_vertex[i + 1]; v++) {
      points.push([this.vertices.lat[v], this.vertices.lon[v]]);
    }
    return points;
  }

  // Converts a distance along segment i's track or run to a position on the axis.
  toAxisPosition(i, along_m) {
    const { from_m, to_m } = this.segments;
    return this.axis_m[i] + (this.getSection(i).backwards ? to_m[i] - along_m : along_m - from_m[i]);
  }

  findSegment(axis_m) {
    let [low, high] = [0, this.count - 1];
    while (low < high) {
      const middle = (low + high + 1) >> 1;
      if (this.axis_m[middle] <= axis_m) low = middle;
      else high = middle - 1;
    }
    return low;
  }

  formatSpan(i) {
    const { from_m, to_m, km_from, km_to } = this.segments;
    if (Number.isNaN(km_from[i] + km_to[i])) return `${from_m[i].toFixed(0)}–${to_m[i].toFixed(0)} m`;
    return `km ${km_from[i].toFixed(3)}–${km_to[i].toFixed(3)}`;
  }

  // Returns ticks at round kilometre labels, or round metres on unlabelled track, at least `minDistance_m` apart.
  computeTicks(first, last, minDistance_m) {
    const { from_m, to_m, km_from, km_to } = this.segments;
    const step = roundUpToTickStep(Math.max(minDistance_m, 10));
    const ticks = [];
    for (let i = first; i <= last; i++) {
      const hasKmLabels = !Number.isNaN(km_from[i] + km_to[i]);
      const ends = hasKmLabels ? [km_from[i] * 1000, km_to[i] * 1000] : [from_m[i], to_m[i]];
      const [start, end] = this.getSection(i).backwards ? ends.reverse() : ends;
      const value = Math.ceil((Math.min(start, end) - 1e-3) / step) * step + 0;
      const hasLabelJump = Math.abs(end - start) > 2 * (to_m[i] - from_m[i]);
      if (hasLabelJump || value >= Math.max(start, end) - 1e-3) continue;
      const fraction = (value - start) / (end - start);
      const axis_m = this.axis_m[i] + fraction * (to_m[i] - from_m[i]);
      if (ticks.length && axis_m - ticks.at(-1).axis_m < 0.9 * minDistance_m) continue;
      const decimals = Math.max(0, 3 - Math.floor(Math.log10(step)));
      ticks.push({
        segment: i,
        fraction,
        axis_m,
        label: hasKmLabels ? `km ${(value / 1000).toFixed(decimals)}` : `${value} m`,
      });
    }
    return ticks;
  }

  // Returns the directions of travel for which a zone overlaps segment i.
  getZoneDirections(i) {
    const [start_m, end_m] = [this.axis_m[i], this.axis_m[i + 1]];
    const zones = this.zones.filter(({ span_m }) => span_m[0] < end_m - 0.1 && span_m[1] > start_m + 0.1);
    return [...new Set(zones.map(({ direction }) => direction))].sort();
  }

  // Returns [lat, lon] at a position on the axis within segment i, treating the segment as straight.
  interpolatePoint(i, axis_m) {
    const points = this.getVertices(i);
    const fraction = clamp((axis_m - this.axis_m[i]) / (this.axis_m[i + 1] - this.axis_m[i]), 0, 1);
    return points[0].map((start, axis) => start + fraction * (points.at(-1)[axis] - start));
  }

  // A run and its distance identify one position, even where several runs or passes share the track.
  formatInspectCommand(i) {
    const { worst_distance_m, worst_run, from_m, to_m } = this.segments;
    const [at_m, option] = Number.isNaN(worst_distance_m[i])
      ? [(from_m[i] + to_m[i]) / 2, this.getSection(i).option]
      : [worst_distance_m[i], this.run_options[worst_run[i]]];
    return `${this.command} --at ${Number(at_m.toFixed(2))}${option}`;
  }
}
