// The rated track, zones, balises and labels on the Leaflet map.

const MAX_LARGE_BALISES = 30; // with more in view, the symbols are small
const SMALL_BALISE_PX = 5;
const ZONE_OFFSET_PX = 9;
const MAX_RANK_LABELS = 9;
const CLICK_TOLERANCE_PX = 24;
const SELECTION_COLOUR = "#c026b5";

class TrackMap {
  constructor(map, survey, { onSelect, onView }) {
    Object.assign(this, { map, survey, onSelect, onView });
    this.fit(0, survey.count - 1);
    map.attributionControl.setPrefix(false);
    L.control.scale({ imperial: false }).addTo(map);
    this.drawTrack();
    this.cursor = L.circleMarker([0, 0], {
      radius: 9,
      color: SELECTION_COLOUR,
      weight: 2,
      fill: false,
      interactive: false,
    });
    this.labels = L.layerGroup().addTo(map);
    this.zones = L.layerGroup().addTo(map);
    map.on("zoomend", () => this.drawZones());
    this.drawZones();

    map.on("click", ({ latlng }) => {
      const i = this.findNearestSegment(latlng);
      if (i >= 0) onSelect(i);
    });
    // The wheel scrolls the page until the map is clicked.
    map.on("mousedown", () => map.scrollWheelZoom.enable());
    map.getContainer().onmouseleave = () => map.scrollWheelZoom.disable();
    map.on("moveend", () => this.handleViewChange());
    this.drawLabels();
  }

  // One polyline per rating scales to 100,000 segments. Worse ratings are drawn on top.
  drawTrack() {
    const { survey } = this;
    const parts = Object.fromEntries(survey.ratings.map((rating) => [rating, []]));
    const sectionLines = survey.sections.map(() => []);
    for (let i = 0; i < survey.count; i++) {
      const ratingLines = parts[survey.getRating(i)];
      const points = survey.getVertices(i);
      const startsSection = survey.getSection(i).first === i;
      if (startsSection || survey.getRating(i) !== survey.getRating(i - 1)) ratingLines.push(points.slice(0, 1));
      ratingLines.at(-1).push(...points.slice(1));
      sectionLines[survey.segments.section[i]].push(...points.slice(startsSection ? 0 : 1));
    }
    const draw = (lines, style) => L.polyline(lines, { lineCap: "butt", interactive: false, ...style }).addTo(this.map);
    draw(sectionLines, { color: "#fff", weight: 11, lineCap: "round" });
    this.highlight = draw([], { color: SELECTION_COLOUR, weight: 19, lineCap: "round" });
    for (const rating of survey.ratings) draw(parts[rating], { color: survey.colours[rating], weight: 7 });
    draw(parts.unknown, { color: "#fff", weight: 3, dashArray: "3 3" });
  }

  // Draws each zone on the right of its direction of travel, at a fixed offset in pixels.
  drawZones() {
    const { survey, map } = this;
    const lines = { forward: [], reverse: [] };
    for (const { segment, direction, span_m } of survey.zones) {
      const [first, last] = [survey.findSegment(span_m[0] + 0.1), survey.findSegment(span_m[1] - 0.1)];
      const side = (direction === "forward") === survey.getSection(segment).backwards ? 1 : -1;
      const offsetPoint = (i, axis_m) =>
        map.unproject(
          map
            .project(survey.interpolatePoint(i, axis_m))
            .add(this.computeLeftNormal(i).multiplyBy(side * ZONE_OFFSET_PX)),
        );
      const points = [offsetPoint(first, span_m[0])];
      for (let i = first + 1; i <= last; i++) points.push(offsetPoint(i, survey.axis_m[i]));
      lines[direction].push([...points, offsetPoint(last, span_m[1])]);
    }
    this.zones.clearLayers();
    for (const [direction, points] of Object.entries(lines)) {
      const style = { color: survey.colours[direction], weight: 4, lineCap: "butt", interactive: false };
      L.polyline(points, style).addTo(this.zones);
    }
  }

  // Returns the unit vector in pixels that points to the left of segment i, looking along the axis.
  computeLeftNormal(i) {
    const points = this.survey.getVertices(i);
    const along = this.map.project(points.at(-1)).subtract(this.map.project(points[0]));
    return L.point(along.y, -along.x).divideBy(Math.hypot(along.x, along.y) || 1);
  }

  getMetresPerPixel() {
    return (40075017 * Math.cos((this.map.getCenter().lat * Math.PI) / 180)) / (256 * 2 ** this.map.getZoom());
  }

  findNearestSegment({ lat, lng }) {
    const { first_vertex } = this.survey.segments;
    const { vertices } = this.survey;
    const eastScale = Math.cos((lat * Math.PI) / 180);
    const toLocalMetres = (v) =>
      L.point((vertices.lon[v] - lng) * eastScale * 111320, (vertices.lat[v] - lat) * 111320);
    let [nearestIndex, minDistance_m] = [-1, CLICK_TOLERANCE_PX * this.getMetresPerPixel()];
    for (let i = 0; i < this.survey.count; i++) {
      for (let v = first_vertex[i] + 1; v < first_vertex[i + 1]; v++) {
        const distance_m = L.LineUtil.pointToSegmentDistance(L.point(0, 0), toLocalMetres(v - 1), toLocalMetres(v));
        if (distance_m < minDistance_m) [nearestIndex, minDistance_m] = [i, distance_m];
      }
    }
    return nearestIndex;
  }

  // Returns the first and last visible segment index, or null.
  findVisibleRange() {
    const bounds = this.map.getBounds();
    const [west, east, south, north] = [bounds.getWest(), bounds.getEast(), bounds.getSouth(), bounds.getNorth()];
    const { lon, lat } = this.survey.vertices;
    let range = null;
    for (let i = 0; i < this.survey.count; i++) {
      const v = this.survey.segments.first_vertex[i];
      if (lon[v] >= west && lon[v] <= east && lat[v] >= south && lat[v] <= north) (range ??= [i, i])[1] = i;
    }
    return range;
  }

  handleViewChange() {
    this.drawLabels();
    const range = this.findVisibleRange();
    if (range && !this.isFitting) this.onView(...range);
  }

  drawLabels() {
    const { survey, map } = this;
    const bounds = map.getBounds();
    const labelBoxes = [];
    this.labels.clearLayers();
    const addMarker = (point, content, segment, fragment) => {
      const icon = L.divIcon({ html: content, className: "map-marker", iconSize: [14, 14] });
      const marker = L.marker(point, { icon, interactive: segment >= 0, keyboard: false }).addTo(this.labels);
      marker.on("click", () => this.onSelect(segment, fragment));
    };
    // Adds a label to the left (`side` 1, or 2 for further out) or right (-1). Returns false if it would overlap.
    const addSideLabel = (i, fraction, side, content, segment, fragment) => {
      const points = survey.getVertices(i);
      const [start, end] = [points[0], points.at(-1)].map((point) => map.project(point));
      const along = end.subtract(start);
      const across = this.computeLeftNormal(i);
      const halfSize = L.point(Math.min(4 + 3.5 * content.textContent.length, 60), 8);
      const position = start
        .add(along.multiplyBy(fraction))
        .add(across.scaleBy(halfSize.add([17, 17])).multiplyBy(side));
      const box = L.bounds(position.subtract(halfSize), position.add(halfSize));
      if (labelBoxes.some((other) => other.overlaps(box)) || !bounds.contains(map.unproject(position))) return false;
      labelBoxes.push(box);
      addMarker(map.unproject(position), content, segment, fragment);
      return true;
    };

    survey.worst
      .slice(0, MAX_RANK_LABELS)
      .forEach((i, rank) => [1, 2].some((side) => addSideLabel(i, 0.5, side, createElement("b", "rank", rank + 1), i)));

    const balises = survey.balises.filter(({ lat, lon }) => bounds.contains([lat, lon]));
    const isSmall = balises.length > MAX_LARGE_BALISES;
    // One symbol per cell of the screen bounds the marker count on a long line. Physical balises take precedence.
    const occupiedCells = new Set();
    for (const balise of balises.toSorted((a, b) => a.kind.localeCompare(b.kind))) {
      const { lat, lon, kind, segment, name } = balise;
      const cell = String(map.project([lat, lon]).divideBy(SMALL_BALISE_PX).floor());
      if (isSmall && occupiedCells.has(cell)) continue;
      occupiedCells.add(cell);
      const [symbol, fragment] = [createElement("i", `balise ${kind}`), formatBaliseFragment(balise)];
      symbol.classList.toggle("small", isSmall);
      symbol.title = name;
      addMarker([lat, lon], symbol, segment, fragment);
      if (!isSmall && segment >= 0)
        [-1, 1].some((side) => addSideLabel(segment, 0.5, side, createElement("b", "", name), segment, fragment));
    }

    const range = this.findVisibleRange();
    for (const { segment, fraction, axis_m, label } of range
      ? survey.computeTicks(...range, 110 * this.getMetresPerPixel())
      : []) {
      addSideLabel(segment, fraction, -1, createElement("span", "muted", label), -1);
      const point = survey.interpolatePoint(segment, axis_m);
      const tickPixel = map.project(point);
      if (balises.some(({ lat, lon }) => !isSmall && map.project([lat, lon]).distanceTo(tickPixel) < 14)) continue;
      const [arrow, left] = [createElement("i", "arrow"), this.computeLeftNormal(segment)];
      const angle_rad = Math.atan2(left.x, -left.y) + (survey.getSection(segment).backwards ? Math.PI : 0);
      arrow.style.transform = `rotate(${angle_rad}rad)`;
      addMarker(point, arrow, -1);
    }
  }

  fit(first, last) {
    const bounds = L.latLngBounds([]);
    for (let i = first; i <= last; i++) this.survey.getVertices(i).forEach((point) => bounds.extend(point));
    this.isFitting = true;
    this.map.invalidateSize({ animate: false }).fitBounds(bounds, { padding: [70, 40], animate: false, maxZoom: 19 });
    this.isFitting = false;
  }

  select(i) {
    const points = i < 0 ? [] : this.survey.getVertices(i);
    this.highlight.setLatLngs(points);
    if (i >= 0 && !this.map.getBounds().contains(points[0])) this.map.panTo(points[0], { animate: false });
  }

  moveCursor(i) {
    if (i < 0) this.cursor.remove();
    else this.cursor.setLatLng(this.survey.getVertices(i)[0]).addTo(this.map);
  }
}
