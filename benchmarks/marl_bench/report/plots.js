// The plots, drawn by uPlot, and the legend that switches their methods on and off.

function startPlots(legend) {
  const pens = new Map(JSON.parse(legend.dataset.pens));
  const hidden = new Set();
  const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
  const colour = (method) => pens.get(method).colour ?? themed("--ink");
  const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

  function options(plot, methods, width) {
    const axis = (label, values) => ({
      label, values, labelSize: 16, labelFont: "12px sans-serif", font: "11px sans-serif",
      stroke: () => themed("--soft"), grid: { stroke: () => themed("--faint"), width: 1 }, ticks: { show: false },
    });
    const tick = (value) => (plot.percent ? `${+(100 * value).toFixed(1)}%` : `${+value.toPrecision(4)}`);
    const edge = { stroke: "transparent", spanGaps: true, points: { show: false } };
    const covering = (_, low, high) =>
      uPlot.rangeNum(Math.min(low ?? 0, ...plot.covers), Math.max(high ?? 1, ...plot.covers), 0.05, true);
    const shade = methods.length > 4 ? "14" : "2c";
    return {
      width, height: 230, legend: { show: false }, cursor: { show: false }, padding: [8, 16, 0, 0],
      scales: { x: { time: false }, y: { range: plot.percent ? percentRange : covering } },
      axes: [
        { ...axis(plot.x_label, (_, ticks) => ticks.map((x) => (Number.isInteger(x) ? compact.format(x) : ""))), size: 24 },
        { ...axis(plot.y_label, (_, ticks) => ticks.map(tick)), size: 46 },
      ],
      // Each method has three series: its mean, its lowest seed and its highest.
      series: [{}, ...methods.flatMap((method) => {
        const pen = () => colour(method);
        const points = { show: true, size: plot.lines[method].x.length > 40 ? 3 : 5, stroke: pen, fill: pen };
        const thickness = pens.get(method).colour ? 1.6 : 3.4; // the baseline shows under a method that equals it
        return [{ stroke: pen, dash: pens.get(method).dashes, width: thickness, spanGaps: true, points }, edge, edge];
      })],
      bands: methods.map((method, n) => ({ series: [3 * n + 3, 3 * n + 2], fill: () => colour(method) + shade })),
    };
  }

  const percentRange = (_, low, high) => [Math.max(0, (low ?? 0) - 0.03), Math.min(1.01, (high ?? 1) + 0.03)];

  function draw(figure) {
    const plot = JSON.parse(figure.dataset.plot);
    const methods = [...pens.keys()].filter((method) => Object.hasOwn(plot.lines, method));
    const area = make("div", "area");
    const readout = make("output", "readout");
    figure.append(area, readout);
    area.tabIndex = 0;
    area.role = "img";
    area.ariaLabel = `${plot.title}: ${plot.y_label} against ${plot.x_label}. The arrow keys read the values.`;
    const data = uPlot.join(methods.map((method) => {
      const { x, mean, low, high } = plot.lines[method];
      return [x, mean, low ?? mean, high ?? mean];
    }));
    const chart = new uPlot(options(plot, methods, area.clientWidth), data, area);
    const ring = chart.over.appendChild(make("i", "ring"));
    const shown = () => methods.filter((method) => !hidden.has(method));
    const points = (method) => plot.lines[method].x.map((x, index) => ({
      method, index, left: chart.valToPos(x, "x"), top: chart.valToPos(plot.lines[method].mean[index], "y"),
    }));
    const nearest = (among, distance) => among.toSorted((a, b) => distance(a) - distance(b))[0];
    let current;

    function read(point) {
      current = point;
      ring.hidden = !point;
      if (!point) return readout.replaceChildren();
      const { x, mean, low, high } = plot.lines[point.method];
      const value = (values) => (plot.percent ? `${(100 * values[point.index]).toFixed(1)}%` : values[point.index].toFixed(3));
      const seeds = low ? ` (seeds ${value(low)} to ${value(high)})` : "";
      const where = ` at ${Math.round(x[point.index]).toLocaleString("en")} ${plot.x_label}`;
      readout.replaceChildren(make("b", "", point.method), ` ${value(mean)}${seeds}${where}`);
      Object.assign(ring.style, { left: `${point.left}px`, top: `${point.top}px`, borderColor: colour(point.method) });
    }

    for (const name of ["pointermove", "pointerdown"]) {
      chart.over.addEventListener(name, ({ offsetX, offsetY }) =>
        read(nearest(shown().flatMap(points), ({ left, top }) => Math.hypot(left - offsetX, top - offsetY))));
    }
    area.addEventListener("focus", () => read(current ?? points(shown()[0]).at(-1)));
    area.addEventListener("keydown", (event) => {
      const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      const across = { ArrowUp: -1, ArrowDown: 1 }[event.key];
      if (!current || !(along || across)) return;
      event.preventDefault();
      if (along) return read(points(current.method)[current.index + along] ?? current);
      const next = shown().at((shown().indexOf(current.method) + across) % shown().length);
      read(nearest(points(next), ({ left }) => Math.abs(left - current.left)));
    });

    function update() {
      figure.hidden = !shown().length;
      chart.series.forEach((_, n) => n && chart.setSeries(n, { show: !hidden.has(methods[Math.floor((n - 1) / 3)]) }));
      if (area.clientWidth) chart.setSize({ width: area.clientWidth, height: chart.height });
      read();
    }
    figure.chart = chart;
    return update;
  }

  // A plot is drawn once it has a width, which one in a closed section has not.
  const updates = new Map();
  const widths = new Map();
  const sizes = new ResizeObserver((entries) => requestAnimationFrame(() => {
    for (const { target, contentRect: { width } } of entries) {
      if (!width || widths.get(target) === width) continue;
      widths.set(target, width);
      if (!updates.has(target)) updates.set(target, draw(target));
      updates.get(target)();
    }
  }));
  for (const section of document.querySelectorAll("details:has(.plot)")) {
    const watch = () => section.open && section.querySelectorAll(".plot").forEach((figure) => sizes.observe(figure));
    section.addEventListener("toggle", watch);
    watch();
  }

  const switches = [...pens].map(([method, pen]) => {
    const swatch = make("span", "swatch");
    swatch.style.borderTop = `3px ${pen.dashes.length ? (pen.dashes[0] > 3 ? "dashed" : "dotted") : "solid"} ${pen.colour ?? "var(--ink)"}`;
    const element = button(true, () => show(() => hidden.delete(method) || hidden.add(method)), swatch, method);
    element.value = method;
    return element;
  });

  function show(change) {
    change();
    for (const element of switches) element.ariaPressed = !hidden.has(element.value);
    for (const update of updates.values()) update();
  }

  const all = button(null, () => show(() => hidden.clear()), "all");
  const none = button(null, () => show(() => pens.forEach((_, method) => hidden.add(method))), "none");
  legend.append(...(pens.size > 3 ? [all, none] : []), ...switches);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
    for (const figure of updates.keys()) figure.chart.redraw(false, true);
  });
}

if (byId("legend")) startPlots(byId("legend"));
