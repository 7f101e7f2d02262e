// What each chart shows.
import * as format from "../lib/format.js";
import { PROGRESS_AXES, costAxis, fit } from "./axes.js";

const radiusFor = ({ length }) => (length > 2000 ? 1.25 : length > 300 ? 2.25 : 3.25);

export const describeTrial = (trial, unit) => [
  `Trial ${trial.number}`,
  trial.cost == null ? format.words(trial.state) : `${format.cost(trial.cost, unit)} measured`,
  trial.predicted != null && `${format.cost(trial.predicted, unit)} predicted`,
  trial.region && `serves ${trial.region}`,
  `after ${format.duration(trial.seconds)}`,
];

/** The best so far, carried on to the last trial. `by` is "number" or "seconds". */
function bestSoFar({ records, best, trials }, by) {
  const points = records.map((trial) => ({ x: trial[by], y: trial.cost, trial }));
  return best ? [...points, { x: trials.at(-1)[by], y: best.cost, trial: best }] : [];
}

export function searchFigure(series, baseline, { by, log, open }) {
  const { trials, unit, best } = series;
  const points = trials.map((trial) => ({ x: trial[by], y: trial.cost, trial }));
  const pointable = { describe: ({ trial }) => describeTrial(trial, unit), open: ({ trial }) => open(trial.number) };
  const [timed, failed] = [points.filter(({ y }) => y != null), points.filter(({ y }) => y == null)];
  const regions = [...series.regions].filter(([region]) => region);
  const lineOf = (name, colour, records) => {
    const line = bestSoFar({ records, best: records.at(-1), trials }, by);
    return [
      { name, colour, mark: "steps", points: line },
      { colour, mark: "dots", points: line.slice(0, -1), radius: 4 },
    ];
  };
  const radius = radiusFor(trials);
  const level = baseline && !regions.length ? [{ y: baseline.cost }] : [];
  const outcome = best ? `the fastest is trial ${best.number} at ${format.cost(best.cost, unit)}` : "none has succeeded";
  return {
    summary: `Cost of ${format.plural(trials.length, "trial")}; ${outcome}.`,
    x: PROGRESS_AXES[by],
    y: costAxis(unit, "Cost", log),
    layers: [
      { name: "Trial", colour: "point", mark: "dots", points: timed, radius, ...pointable },
      ...(regions.length
        ? regions.flatMap(([region, records], i) => lineOf(`Best for ${region}`, `series-${(i % 8) + 1}`, records))
        : lineOf("Best so far", "accent", series.records)),
      { name: `Baseline, ${format.costOf(baseline)}`, colour: "warn", mark: "level", dashed: true, points: level },
      { name: "Failed", colour: "bad", mark: "crosses", points: failed, radius: Math.min(radius, 3), ...pointable },
    ],
  };
}

/** Both are costs with a curve. Several sizes share one axis, as their product. */
export function sizeFigure(best, baseline) {
  const { unit, curve } = best;
  const names = Object.keys(curve[0].sizes);
  const volume = (sizes) => Object.values(sizes).reduce((product, size) => product * Math.max(Math.abs(size), 1), 1);
  const layers = (name, colour, measured) => {
    const points = measured.map((point) => ({ ...point, x: volume(point.sizes), y: point.cost }));
    const describe = ({ sizes, cost, gflops }) => [
      `${name} at ${format.params(sizes)}`,
      format.cost(cost, unit),
      gflops > 0 && format.rate(gflops, "FLOP"),
    ];
    points.sort((a, b) => a.x - b.x);
    return [
      { colour, mark: "line", points: names.length === 1 ? points : [] },
      { name, colour, mark: "dots", radius: 4, points, describe },
    ];
  };
  return {
    summary: `Cost at ${format.plural(curve.length, "size")}.`,
    x: { label: names.join(" × "), write: format.tick, log: true },
    y: costAxis(unit, "Cost"),
    layers: [...layers("Baseline", "warn", baseline?.curve ?? []), ...layers("Tuned", "accent", curve)],
  };
}

/** `trials` all have a cost and a prediction. */
export function predictionFigure(trials, unit, open) {
  const range = fit(
    trials.flatMap((trial) => [trial.cost, trial.predicted]),
    true,
  );
  return {
    summary: `Predicted against measured cost of ${format.plural(trials.length, "trial")}.`,
    x: { ...costAxis(unit, "Predicted"), range },
    y: { ...costAxis(unit, "Measured"), range },
    layers: [
      {
        name: "Exact prediction",
        colour: "muted",
        mark: "line",
        dashed: true,
        points: range.map((x) => ({ x, y: x })),
      },
      {
        name: "Trial",
        colour: "point",
        mark: "dots",
        radius: radiusFor(trials),
        points: trials.map((trial) => ({ x: trial.predicted, y: trial.cost, trial })),
        describe: ({ trial }) => describeTrial(trial, unit),
        open: ({ trial }) => open(trial.number),
      },
    ],
  };
}

export function rooflineFigure({ roofline, speedup, baseline, cost, unit }) {
  const { peak_gflops: peak, peak_gbps: bandwidth, intensity, gflops } = roofline;
  const ridge = peak / bandwidth;
  const range = [Math.min(intensity / 4, ridge / 10), Math.max(intensity * 4, ridge * 10)];
  const roof = [range[0], ridge, range[1]].map((x) => ({ x, y: Math.min(peak, x * bandwidth) }));
  const dot = (name, colour, radius, points) => {
    const describe = (point) => [name, `${format.figure(point.y)} GFLOP/s`, format.cost(point.cost, unit)];
    return { name, colour, mark: "dots", radius, points, describe };
  };
  return {
    summary: `Roofline: ${format.figure(gflops)} GFLOP/s at ${format.figure(intensity)} FLOP per byte.`,
    x: { label: "Arithmetic intensity (FLOP per byte)", write: format.tick, log: true, range },
    y: { label: "Throughput (GFLOP/s)", write: format.tick, log: true },
    layers: [
      { name: "Roof", colour: "muted", mark: "line", points: roof },
      dot("Baseline", "warn", 4, speedup ? [{ x: intensity, y: gflops / speedup, cost: baseline.cost }] : []),
      dot("This kernel", "accent", 6, [{ x: intensity, y: gflops, cost }]),
    ],
  };
}

/** `curves` is a list of {name, colour, series}, all in `unit`. */
export const overlayFigure = (curves, unit, by) => ({
  summary: `Best cost so far of ${curves.map(({ name }) => name).join(", ")}.`,
  x: PROGRESS_AXES[by],
  y: costAxis(unit, "Best so far"),
  layers: curves.flatMap(({ name, colour, series }) => {
    const points = bestSoFar(series, by);
    const describe = ({ trial }) => [name, ...describeTrial(trial, unit)];
    return [
      { name, colour, mark: "steps", points },
      { colour, mark: "dots", points: points.slice(0, -1), describe },
    ];
  }),
});

/** `lines` is a list of {name, colour, changes}, all in `unit`. A change is one of a key's best, oldest first. */
export function historyFigure(lines, unit, open) {
  const all = lines.flatMap(({ changes }) => changes).sort((a, b) => a.id - b.id);
  const describe = ({ change }) => [
    change.job_id ? `Job ${change.job_id}` : "A deleted job",
    format.costOf(change.best),
    change.gain && `${format.ratio(change.gain)} the speed of the best before it`,
    format.placement(change),
  ];
  const write = (place) => (all[place] ? (all[place].job_id ?? format.NONE) : "");
  return {
    summary: `${format.plural(all.length, "change")} of the best kernel.`,
    x: { label: "Job that changed it", write, whole: true, range: [-0.5, all.length - 0.5] },
    y: costAxis(unit, "Cost"),
    layers: lines.flatMap(({ name, colour, changes }) => {
      const points = changes.map((change) => ({ x: all.indexOf(change), y: change.best.cost, change }));
      return [
        { name, colour, mark: "steps", points: [...points, { x: all.length - 0.5, y: points.at(-1).y }] },
        { colour, mark: "dots", radius: 4, points, describe, open: ({ change }) => open(change) },
      ];
    }),
  };
}
