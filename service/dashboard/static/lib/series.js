// A job's trials, fetched a few at a time as it runs, and what is computed from them.
import { box } from "./format.js";

export class Series {
  trials = [];
  /** The trials that beat all before them, by the sizes that they serve. Costs compare only within such a region. */
  regions = new Map();
  /** The numbers of the trials whose schedules make up the job's kernel. */
  delivered = [];
  unit;

  /** `part` picks one of a model's kernels. */
  constructor(api, jobId, part) {
    this.api = api;
    this.jobId = jobId;
    this.part = part;
  }

  /** Start again, with another of a model's kernels. */
  turnTo(part) {
    Object.assign(this, { part, trials: [], regions: new Map(), delivered: [] });
  }

  /** Fetch the trials that have ended since the last call, and say whether anything has changed. */
  async extend() {
    const [known, delivered] = [this.trials.length, String(this.delivered)];
    for (let more = true; more;) {
      const query = { after: this.trials.at(-1)?.number, part: this.part };
      const batch = await this.api.get(`/jobs/${this.jobId}/series`, query);
      if (query.part !== this.part) return false;
      batch.number.forEach((number, i) => {
        if (number <= this.trials.at(-1)?.number) return; // two calls overlapped
        const trial = {
          number,
          state: batch.state[i],
          cost: batch.cost[i],
          spread: batch.spread[i],
          predicted: batch.predicted[i],
          seconds: batch.seconds[i],
          error: batch.error[i],
          region: box(batch.box[i] ?? {}),
        };
        this.trials.push(trial);
        if (trial.cost != null && trial.cost < (this.bestBeside(trial)?.cost ?? Infinity)) {
          this.regions.set(trial.region, [...(this.regions.get(trial.region) ?? []), trial]);
        }
      });
      ({ unit: this.unit, delivered: this.delivered, more } = batch);
    }
    return this.trials.length > known || String(this.delivered) !== delivered;
  }

  bestBeside({ region }) {
    return this.regions.get(region)?.at(-1);
  }

  /** The delivered trial of a region, or until there is one the fastest. */
  leaderBeside({ region }) {
    const delivered = this.trials.find((trial) => trial.region === region && this.delivered.includes(trial.number));
    return delivered ?? this.bestBeside({ region });
  }

  /** If sizes vary, those of the first region to be searched, which has the greatest. */
  get records() {
    return [...this.regions].find(([region]) => region)?.[1] ?? this.regions.get("") ?? [];
  }

  get best() {
    return this.records.at(-1);
  }
}

/** Spearman's coefficient, with tied values sharing their mean rank. NaN if either list is constant. */
export function rankCorrelation(xs, ys) {
  const centredRanks = (values) => {
    const sorted = Float64Array.from(values).sort();
    const ranks = new Map();
    for (let first = 0, end = 0; first < sorted.length; first = end) {
      while (sorted[end] === sorted[first]) end++;
      ranks.set(sorted[first], (first + end - sorted.length) / 2);
    }
    return values.map((value) => ranks.get(value));
  };
  const dot = (a, b) => a.reduce((sum, value, i) => sum + value * b[i], 0);
  const [a, b] = [xs, ys].map(centredRanks);
  return dot(a, b) / Math.sqrt(dot(a, a) * dot(b, b));
}
