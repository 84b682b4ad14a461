// The strip chart. Where a pixel covers several segments, a line shows the worst of them and the area their mean.

const STRIP = { left: 96, right: 8, rating: 18, zones: 44, plots: 80, axis: 20, gap: 12 };
const [TEXT_COLOUR, MUTED_COLOUR, BORDER_COLOUR] = ["#25282c", "#5d6670", "#dde1e6"];
const OPPOSITE = { forward: "reverse", reverse: "forward" };

class StripChart {
  constructor(canvas, survey, { onSelect, onRange, onHover }) {
    Object.assign(this, { canvas, survey, first: 0, last: survey.count - 1, selected: -1, drag: null });
    const { availability, los_min, pdop_p95 } = survey.segments;
    const maxSatelliteCount = Math.max(
      4,
      los_min.reduce((max, count) => (count > max ? count : max), 0),
    );
    const limit = survey.limits.pdop;
    this.plots = [
      {
        title: ["Availability"],
        values: availability,
        worst: Math.min,
        top: 1,
        ticks: [
          [0, "0"],
          [1, "100 %"],
        ],
      },
      {
        title: ["Fewest", "satellites"],
        values: los_min,
        worst: Math.min,
        top: maxSatelliteCount,
        ticks: [
          [0, "0"],
          [maxSatelliteCount, maxSatelliteCount],
        ],
      },
      {
        title: ["PDOP,", "95 %"],
        values: pdop_p95,
        worst: Math.max,
        top: 2 * limit,
        limit,
        ticks: [
          [0, "0"],
          [limit, limit],
          [2 * limit, `≥${2 * limit}`],
        ],
      },
    ];

    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drag = [event.offsetX, event.offsetX];
    };
    canvas.onpointermove = (event) => {
      onHover(this.findSegment(event.offsetX));
      if (!this.drag) return;
      this.drag[1] = event.offsetX;
      this.draw();
    };
    canvas.onpointerup = (event) => {
      if (!this.drag) return;
      const [from, to] = [this.drag[0], event.offsetX].sort((a, b) => a - b);
      this.drag = null;
      if (to - from > 8) onRange(this.findSegment(from), this.findSegment(to));
      else onSelect(this.findWorstSegment(to));
    };
    canvas.onpointercancel = () => {
      this.drag = null;
      this.draw();
    };
    canvas.onpointerleave = () => onHover(-1);
    new ResizeObserver(() => this.draw()).observe(canvas);
  }

  show(first, last) {
    Object.assign(this, { first, last });
    this.draw();
  }

  select(i) {
    const shift = i - clamp(i, this.first, this.last);
    this.selected = i;
    this.show(this.first + shift, this.last + shift);
  }

  getMetresPerPixel() {
    const { axis_m } = this.survey;
    return (axis_m[this.last + 1] - axis_m[this.first]) / (this.canvas.clientWidth - STRIP.left - STRIP.right);
  }

  findSegment(x) {
    const axis_m = this.survey.axis_m[this.first] + (x - STRIP.left) * this.getMetresPerPixel();
    return clamp(this.survey.findSegment(axis_m), this.first, this.last);
  }

  findWorstSegment(x) {
    const { rating } = this.survey.segments;
    let worst = this.findSegment(x);
    for (let i = worst + 1, end = this.findSegment(x + 1); i < end; i++) if (rating[i] > rating[worst]) worst = i;
    return worst;
  }

  // Groups consecutive segments into columns at least 1 px wide.
  groupPixelColumns() {
    const columns = [];
    for (let i = this.first; i <= this.last; i++) {
      const [left, right] = [i, i + 1].map((edge) => Math.round(this.toCanvasX(this.survey.axis_m[edge])));
      const previous = columns.at(-1);
      if (previous && previous.right === previous.left) Object.assign(previous, { right, last: i });
      else columns.push({ left, right, first: i, last: i });
    }
    const { colours, ratings, segments } = this.survey;
    for (const column of columns) {
      const rated = segments.rating
        .slice(column.first, column.last + 1)
        .filter((index) => ratings[index] !== "unknown");
      column.colour = colours[ratings[Math.max(...rated)] ?? "unknown"];
    }
    return columns;
  }

  draw() {
    const { canvas, survey } = this;
    const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, Math.max(2, devicePixelRatio)];
    if (!width) return;
    Object.assign(canvas, { width: width * ratio, height: height * ratio });
    const context = (this.context = canvas.getContext("2d"));
    context.scale(ratio, ratio);
    Object.assign(context, { font: `11px ${getComputedStyle(canvas).fontFamily}`, textBaseline: "middle" });
    const [start_m, perPixel_m] = [survey.axis_m[this.first], this.getMetresPerPixel()];
    this.toCanvasX = (axis_m) => clamp(STRIP.left + (axis_m - start_m) / perPixel_m, STRIP.left, width - STRIP.right);

    const [columns, bottom] = [this.groupPixelColumns(), height - STRIP.axis];
    this.drawText("Rating", 0, STRIP.rating + 9, TEXT_COLOUR);
    const unknownArea = new Path2D();
    for (const column of columns) this.drawRatings(column, unknownArea);
    this.drawHatching(unknownArea);
    getElement("aggregation-hint").hidden = columns.length > this.last - this.first;
    this.drawBalises();
    const pitch = (bottom - STRIP.plots + STRIP.gap) / this.plots.length;
    this.plots.forEach((plot, row) => this.drawPlot(plot, columns, STRIP.plots + row * pitch, pitch - STRIP.gap));
    this.drawAxis(bottom);
    if (this.selected >= this.first && this.selected <= this.last) {
      const [left, right] = [this.selected, this.selected + 1].map((edge) => this.toCanvasX(survey.axis_m[edge]));
      Object.assign(context, { strokeStyle: SELECTION_COLOUR, lineWidth: 1.5 });
      context.strokeRect(left - 0.5, STRIP.rating - 3, right - left + 1, bottom - STRIP.rating + 3);
    }
    if (this.drag) this.fillRect(this.drag[0], 0, this.drag[1] - this.drag[0], bottom, "#1565ad33");
  }

  // Stacks each rating's fraction of the column, the worst at the bottom, with a minimum visible height.
  drawRatings({ left, right, first, last }, unknownArea) {
    const counts = this.survey.ratings.map(() => 0);
    for (let i = first; i <= last; i++) counts[this.survey.segments.rating[i]]++;
    const heights = counts.map((count) => count && Math.max(count / (last - first + 1), 0.1));
    const scale = 18 / heights.reduce((sum, height) => sum + height);
    let y = STRIP.rating;
    this.survey.ratings.forEach((rating, index) => {
      const rectangle = [left, y, right - left, heights[index] * scale];
      if (rating !== "unknown") this.fillRect(...rectangle, this.survey.colours[rating]);
      else if (counts[index]) unknownArea.rect(...rectangle);
      y += heights[index] * scale;
    });
  }

  // Strokes clipped lines, because PDF viewers render a canvas pattern inconsistently.
  drawHatching(area) {
    const { context } = this;
    context.save();
    context.clip(area);
    context.beginPath();
    for (let x = STRIP.left - 24; x < this.canvas.clientWidth; x += 6) {
      context.moveTo(x, STRIP.rating + 21);
      context.lineTo(x + 24, STRIP.rating - 3);
    }
    Object.assign(context, { strokeStyle: this.survey.colours.unknown, lineWidth: 2.6 }).stroke();
    context.restore();
  }

  drawBalises() {
    const { survey, context } = this;
    const middle = STRIP.zones + 13;
    const rows = { forward: middle - 7, reverse: middle + 7 };
    // The rows are for trains running to the right and to the left, regardless of the track's direction.
    const toChartDirection = (direction, segment) =>
      direction in rows && survey.getSection(segment).backwards ? OPPOSITE[direction] : direction;
    this.drawText("Balise", 0, rows.forward, TEXT_COLOUR);
    this.drawText("zones", 0, rows.reverse, TEXT_COLOUR);
    for (const [direction, y] of Object.entries(rows)) {
      this.drawText(direction === "forward" ? "trains →" : "trains ←", STRIP.left - 5, y, MUTED_COLOUR, "right");
      this.fillRect(STRIP.left, y, this.toCanvasX(Infinity) - STRIP.left, 1, BORDER_COLOUR);
    }
    for (const { segment, direction, span_m } of survey.zones) {
      const [start, end] = span_m.map(this.toCanvasX);
      const row = toChartDirection(direction, segment);
      this.fillRect(start, rows[row] - 3, end - start, 7, survey.colours[direction]);
    }
    const shown = survey.balises.filter(({ segment }) => segment >= this.first && segment <= this.last);
    const scale = shown.length > MAX_LARGE_BALISES ? 0.45 : 1;
    for (const { segment, at_m, kind, direction } of shown.toSorted((a, b) => b.kind.localeCompare(a.kind))) {
      const [x, y] = [
        this.toCanvasX(survey.toAxisPosition(segment, at_m)),
        rows[toChartDirection(direction, segment)] ?? middle,
      ];
      const virtual = kind === "virtual";
      Object.assign(context, {
        fillStyle: virtual ? "#fff" : TEXT_COLOUR,
        strokeStyle: virtual ? TEXT_COLOUR : "#fff",
        lineWidth: 2 * scale,
      });
      context.beginPath();
      if (virtual) context.arc(x, y, 5 * scale, 0, 2 * Math.PI);
      else
        [
          [-8, 0],
          [0, -8],
          [8, 0],
          [0, 8],
        ].forEach(([dx, dy]) => context.lineTo(x + dx * scale, y + dy * scale));
      context.closePath();
      context.fill();
      context.stroke();
    }
  }

  drawPlot({ title, values, worst, top, limit, ticks }, columns, y, height) {
    const toHeight = (value) => height * Math.min(value / top, 1);
    const width = this.toCanvasX(Infinity) - STRIP.left;
    this.fillRect(STRIP.left, y, width, height, "#f4f6f8");
    for (const column of columns) {
      const { left, right, first, last } = column;
      const heights = values
        .slice(first, last + 1)
        .filter((value) => !Number.isNaN(value))
        .map(toHeight);
      if (!heights.length) continue;
      const mean = heights.reduce((sum, value) => sum + value) / heights.length;
      this.fillRect(left, y + height - mean, right - left, mean, first === last ? `${column.colour}48` : "#5d667040");
      this.fillRect(left, y + height - worst(...heights) - 1, right - left, 2, column.colour);
    }
    if (limit) this.fillRect(STRIP.left, y + height - toHeight(limit), width, 0.6, MUTED_COLOUR);
    title.forEach((text, line) =>
      this.drawText(text, 0, y + height / 2 + 13 * (line - (title.length - 1) / 2), TEXT_COLOUR),
    );
    for (const [value, label] of ticks) {
      this.drawText(
        label,
        STRIP.left - 5,
        clamp(y + height - toHeight(value), y + 3, y + height - 3),
        MUTED_COLOUR,
        "right",
      );
    }
  }

  drawAxis(bottom) {
    const { survey, context } = this;
    for (const { axis_m, label } of survey.computeTicks(this.first, this.last, 72 * this.getMetresPerPixel())) {
      const [x, halfSize] = [this.toCanvasX(axis_m), context.measureText(label).width / 2];
      this.fillRect(x, bottom, 1, 5, MUTED_COLOUR);
      this.drawText(label, Math.min(x, this.canvas.clientWidth - halfSize), bottom + 13, MUTED_COLOUR, "center");
    }
    for (const { name, first, last } of survey.sections) {
      const [left, right] = [first, last + 1].map((edge) => this.toCanvasX(survey.axis_m[edge]));
      if (right - left < 12) continue;
      if (first > this.first && survey.getChain(first).first === first) this.fillRect(left - 1, 0, 2, bottom, "#fff");
      if (first > this.first) this.fillRect(left - 1, 1, 1, STRIP.rating - 1, MUTED_COLOUR);
      if (context.measureText(name).width < right - left - 6) this.drawText(name, left + 2, 7, MUTED_COLOUR);
    }
  }

  fillRect(x, y, width, height, fill) {
    this.context.fillStyle = fill;
    this.context.fillRect(x, y, width, height);
  }

  drawText(text, x, y, colour, align = "left") {
    Object.assign(this.context, { fillStyle: colour, textAlign: align });
    this.context.fillText(text, x, y);
  }
}
