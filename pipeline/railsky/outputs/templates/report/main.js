// Links the map, the strip chart, the panel and the tables.

function initReport(leafletMap, baseMaps) {
  const survey = new Survey(JSON.parse(getElement("survey-data").textContent));
  if (!survey.count) return;
  getElement("explore").hidden = false;
  // Initially select the worst interval with non-zero availability, which is more informative than a tunnel.
  const firstPartlyAvailable = survey.worst.find((i) => survey.segments.availability[i] > 0);
  const initial = firstPartlyAvailable ?? survey.worst[0] ?? survey.evidenceIndices[0] ?? 0;
  let selected = initial;

  const select = (i) => {
    selected = clamp(i, 0, survey.count - 1);
    map.select(selected);
    strip.select(selected);
    showDetail(survey, selected);
  };
  const show = (first, last) => {
    map.fit(first, last);
    strip.show(first, last);
  };
  // A click adds a history entry, and stepping to a neighbour replaces it.
  const selectAndPush = (i, fragment = formatFragment(survey, i)) => {
    select(i);
    if (fragment !== location.hash) history.pushState(null, "", fragment);
  };
  const step = (offset) => {
    select(selected + offset);
    history.replaceState(null, "", formatFragment(survey, selected));
  };
  const map = new TrackMap(leafletMap, survey, {
    onSelect: selectAndPush,
    onView: (first, last) => strip.show(first, last),
  });
  const strip = new StripChart(getElement("strip"), survey, {
    onSelect: (i) => {
      selectAndPush(i);
      // On a narrow screen the panel is above the chart, outside the viewport.
      if (getElement("detail").offsetLeft === getElement("strip").offsetLeft) getElement("explore").scrollIntoView();
    },
    onRange: show,
    onHover: (i) => map.moveCursor(i),
  });

  watchHistory(({ reveal }) => {
    const i = parseFragment(survey, location.hash);
    getElement("unknown-link").hidden = i !== -1;
    const isSelection = i !== null && i >= 0;
    show(...(isSelection ? findContextRange(survey, i) : [0, survey.count - 1]));
    select(isSelection ? i : initial);
    if (i === null || !reveal) return;
    getElement("explore").scrollIntoView();
    // The browser resets the focus after popstate, as the fragment names no element.
    setTimeout(() => getElement("location").focus({ preventScroll: true }));
  });
  getElement("previous").onclick = () => step(-1);
  getElement("next").onclick = () => step(1);
  getElement("strip").onkeydown = ({ key }) => {
    const offset = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (offset) step(offset);
  };
  getElement("show-all").onclick = () => show(0, survey.count - 1);

  getElement("section").hidden = survey.sections.length < 2;
  getElement("section").append(...survey.sections.map(({ name }, index) => new Option(name, index)));
  getElement("section").onchange = ({ target }) => {
    const section = survey.sections[target.value];
    if (section) show(section.first, section.last);
    target.value = "";
  };

  for (const tiles of baseMaps)
    tiles.on("tileerror", () => (getElement("no-tiles").hidden = !leafletMap.hasLayer(tiles)));
  getElement("base-map").onchange = ({ target }) => {
    getElement("no-tiles").hidden = true;
    baseMaps.forEach((tiles) => tiles.remove());
    baseMaps[target.value]?.addTo(leafletMap);
  };

  // Print the whole line. Printing changes the page width without a resize event.
  let screenRange = null;
  matchMedia("print").addEventListener("change", ({ matches }) => {
    if (matches) screenRange = [strip.first, strip.last];
    map.select(matches ? -1 : selected);
    strip.selected = matches ? -1 : selected;
    show(...(matches ? [0, survey.count - 1] : screenRange));
  });
}
