// Tracks which moment of a run is shown, and steps or plays through the run's history.

import { endTimeOf } from "../lib/outcome.js";
import { Resource } from "../lib/resource.js";

const TICK_MS = 100;
/** Playing gives each step the same time, so a night's wait takes no longer than a quick check. */
const STEP_MS = 900;
const MAX_PLAY_MS = 30_000;

export class Replay {
  /** @type {number | null} The requested time, or null for now. */
  at;
  #record;
  #past;
  #onMove;
  #playTimer = null;

  /**
   * @param {import("../app.js").Page} page
   * @param {import("./record.js").RunRecord} record
   * @param {number | null} at
   * @param {() => void} onMove
   */
  constructor(page, record, at, onMove) {
    this.at = at;
    this.#record = record;
    this.#onMove = onMove;
    this.#past = new Resource(page, async () => {
      const time = this.at;
      return time && { at: time, moment: await record.read("run/moment", { at: time }) };
    });
    page.signal.addEventListener("abort", () => this.#stop());
  }

  /**
   * The latest moment that has arrived, with its own time, so that all parts of the page agree.
   * @returns {{at: number | null, moment: any}}
   */
  get shown() {
    return (this.at && this.#past.value) || { at: null, moment: this.#record.present.value.moment };
  }

  get error() {
    return this.#past.error;
  }

  get isPlaying() {
    return this.#playTimer !== null;
  }

  /** @returns {{start: number, end: number}} */
  get span() {
    const { summary, moment } = this.#record.present.value;
    const last = moment.executions.at(-1);
    const end = Math.max(endTimeOf(summary), last?.endedAt ?? last?.beganAt ?? 0);
    return { start: summary.submittedAt, end: Math.max(end, summary.submittedAt + 1) };
  }

  /** @param {number | null} at */
  seek(at) {
    this.#stop();
    this.#move(at);
  }

  stepBack() {
    const now = this.at ?? this.span.end;
    this.seek(this.#steps().findLast((time) => time < now) ?? this.span.start);
  }

  stepForward() {
    const next = this.#steps().slice(0, -1).find((time) => time > (this.at ?? Infinity));
    this.seek(next ?? null);
  }

  /** Plays from the current moment, or from the start if that is now, and ends up live. */
  togglePlay() {
    if (this.isPlaying) {
      this.seek(this.at);
      return;
    }
    const steps = this.#steps();
    const stride = TICK_MS / Math.min(STEP_MS, MAX_PLAY_MS / steps.length);
    const from = this.at ?? steps[0];
    let position = Math.max(0, steps.findLastIndex((time) => time <= from));
    const tick = () => {
      const index = Math.floor(position);
      if (index >= steps.length - 1) return this.seek(null);
      const time = steps[index] + (position - index) * (steps[index + 1] - steps[index]);
      position += stride;
      return this.#move(Math.max(from, Math.round(time)));
    };
    this.#playTimer = setInterval(tick, TICK_MS);
    tick();
  }

  /** Returns the times at which an execution began or ended, in order. */
  #steps() {
    const { start, end } = this.span;
    const { executions } = this.#record.present.value.moment;
    const times = executions.flatMap(({ beganAt, endedAt }) => [beganAt, endedAt ?? beganAt]);
    const within = times.filter((time) => start < time && time < end);
    return [...new Set([start, ...within, end])].sort((a, b) => a - b);
  }

  #move(at) {
    this.at = at;
    this.#past.refresh();
    this.#onMove();
  }

  #stop() {
    clearInterval(this.#playTimer);
    this.#playTimer = null;
  }
}
