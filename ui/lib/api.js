// A JSON-RPC client over one WebSocket, which reconnects for as long as the session lasts.

import { currentSession, openSocket } from "./session.js";

const MIN_RETRY_DELAY_MS = 250;
const MAX_RETRY_DELAY_MS = 4000;
const HEARTBEAT_INTERVAL_MS = 15_000;
const DISCONNECTED = "disconnected";
/** The codes of errors that are not caused by the request, so that it is worth retrying. */
const TRANSIENT_CODES = [DISCONNECTED, "INTERNAL_ERROR", "limit.rate", "runner.unavailable"];

export class ApiError extends Error {
  /** @param {{message: string, data?: {code: string}}} error */
  constructor({ message, data }) {
    super(message);
    this.code = data?.code;
  }
}

const disconnected = (message) => new ApiError({ message, data: { code: DISCONNECTED } });

/** @param {number} milliseconds */
export function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

export class Api {
  /** Whether the socket has broken, and is not open again yet. */
  isLost = false;
  #socket;
  #opened = Promise.withResolvers();
  #lastId = 0;
  #calls = new Map();
  #subscriptions = new Map();

  /**
   * Keeps the socket open, and returns once the session has ended.
   * @param {AbortSignal} signal
   * @param {() => void} onChange called when `isLost` changes
   */
  async stayConnected(signal, onChange) {
    signal.addEventListener("abort", () => this.#socket.close());
    let delay = MIN_RETRY_DELAY_MS;
    while (!signal.aborted) {
      this.#socket = openSocket();
      this.#socket.onopen = () => {
        delay = MIN_RETRY_DELAY_MS;
        this.isLost = false;
        this.#opened.resolve();
        onChange();
      };
      await this.#receiveUntilLost();
      this.#failPending();
      this.isLost = true;
      onChange();
      // A browser is not told why a socket was refused or closed.
      const session = await currentSession().catch(() => null);
      if (session?.signedIn === false) return;
      await sleep(delay * (0.5 + Math.random() / 2));
      delay = Math.min(2 * delay, MAX_RETRY_DELAY_MS);
    }
  }

  /**
   * Makes a call without retrying. Use this for calls that change something.
   * @param {string} method
   * @param {object} [params]
   * @returns {Promise<any>}
   */
  async call(method, params = {}) {
    if (!this.#isOpen) throw disconnected("the server does not answer, so nothing was sent");
    const id = ++this.#lastId;
    this.#send({ id, method, params });
    return new Promise((resolve, reject) => this.#calls.set(id, { resolve, reject }));
  }

  /**
   * Makes a call that is safe to repeat, and retries it whenever the connection breaks.
   * @param {string} method
   * @param {object} [params]
   * @returns {Promise<any>}
   */
  async read(method, params) {
    for (;;) {
      await this.#opened.promise;
      try {
        return await this.call(method, params);
      } catch (error) {
        if (error.code !== DISCONNECTED) throw error;
        await sleep(MIN_RETRY_DELAY_MS);
      }
    }
  }

  /**
   * Passes each event of a stream to `onEvent` exactly once, and continues from the last cursor
   * after an interruption. Returns when the stream is done, or `signal` aborts.
   * @param {string} method
   * @param {{runId: string, fromCursor?: string}} params
   * @param {AbortSignal} signal
   * @param {(event: any) => void} onEvent
   */
  async follow(method, params, signal, onEvent) {
    let { fromCursor } = params;
    const deliver = (event) => {
      fromCursor = event.cursor;
      onEvent(event);
    };
    while (!signal.aborted) {
      try {
        const { subscriptionId } = await this.read(method, { ...params, fromCursor });
        if ((await this.#listen(subscriptionId, signal, deliver)) === "done") return;
      } catch (error) {
        if (!TRANSIENT_CODES.includes(error.code)) throw error;
      }
      await sleep(4 * MIN_RETRY_DELAY_MS);
    }
  }

  /** Resolves to the reason why the subscription ended. */
  async #listen(subscriptionId, signal, deliver) {
    const { promise, resolve: close } = Promise.withResolvers();
    const cancel = () => {
      if (this.#isOpen) this.#send({ method: "subscription/cancel", params: { subscriptionId } });
      close("done");
    };
    this.#subscriptions.set(subscriptionId, { deliver, close });
    if (signal.aborted) cancel();
    signal.addEventListener("abort", cancel);
    const reason = await promise;
    signal.removeEventListener("abort", cancel);
    this.#subscriptions.delete(subscriptionId);
    return reason;
  }

  get #isOpen() {
    return this.#socket?.readyState === WebSocket.OPEN;
  }

  #send(message) {
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", ...message }));
  }

  /**
   * Handles messages until the socket closes or misses a heartbeat. After a sleep or a change of
   * network, a dead socket can look open for many minutes.
   */
  async #receiveUntilLost() {
    const { promise: lost, resolve: onLost } = Promise.withResolvers();
    let isAnswerDue = false;
    const heartbeat = setInterval(() => {
      if (isAnswerDue) onLost();
      else this.call("key/current").catch(() => {});
      isAnswerDue = true;
    }, HEARTBEAT_INTERVAL_MS);
    this.#socket.onmessage = ({ data }) => {
      isAnswerDue = false;
      this.#receive(JSON.parse(data));
    };
    this.#socket.onclose = onLost;
    await lost;
    clearInterval(heartbeat);
    this.#socket.close();
  }

  #receive({ id, result, error, method, params }) {
    if (method) {
      const subscription = this.#subscriptions.get(params.subscriptionId);
      if (method === "event") subscription?.deliver(params);
      if (method === "subscription/closed") subscription?.close(params.reason);
      return;
    }
    const call = this.#calls.get(id);
    this.#calls.delete(id);
    if (error) call?.reject(new ApiError(error));
    else call?.resolve(result);
  }

  #failPending() {
    // This wakes each waiting `read`, which fails and then waits for the next socket.
    this.#opened.resolve();
    this.#opened = Promise.withResolvers();
    const error = disconnected("the connection broke; check whether this was done before retrying");
    for (const { reject } of this.#calls.values()) reject(error);
    for (const { close } of this.#subscriptions.values()) close(DISCONNECTED);
    this.#calls.clear();
  }
}
