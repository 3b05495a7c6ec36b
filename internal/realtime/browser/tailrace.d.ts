/** A document as realtime sends it, in Extended JSON. */
export interface Identified {
  _id: unknown;
}

/** One of the events in docs/realtime.md. */
export interface StreamEvent<T extends Identified> {
  type: "ready" | "snapshot" | "insert" | "update" | "enter" | "leave" | "delete" | "reset" | "end";
  collection?: string;
  /** Sorts as the stream does, and starts with the cluster time in 16 hex digits. */
  order?: string;
  key?: Identified;
  document?: T;
  reason?: string;
}

export interface State {
  live: boolean;
  /** Why it is not live, for a person to read. It is empty while it is. */
  reason: string;
}

export interface Subscription {
  close(): void;
}

export interface Options {
  /** Where realtime is. The default is where this module came from. */
  url?: string;
  collection: string;
  /** A MongoDB query, with the operators that realtime has. */
  filter?: object;
  /** Returns a fresh token. It is called for each connection. */
  token(): string | Promise<string>;
  onState?(state: State): void;
}

export interface SubscribeOptions<T extends Identified> extends Options {
  /** Begin with the present documents, which needs realtime.table. */
  initial?: boolean;
  onEvent(event: StreamEvent<T>): void;
}

export interface Loaded<T> {
  documents: T[];
  /** The cluster time of the read, in 16 hex digits. The changes up to it are then skipped. */
  order?: string;
}

export interface ListOptions<T extends Identified> extends Options {
  /** Loads the present documents from your own API. Without it they come from realtime.table. */
  load?(): Promise<Loaded<T>>;
  onChange(documents: T[]): void;
}

/** Gives each event to onEvent, and connects again after any failure until it is closed. */
export function subscribe<T extends Identified>(options: SubscribeOptions<T>): Subscription;

/** Keeps a list in step with a view, and gives it to onChange whenever it has changed. */
export function liveList<T extends Identified>(options: ListOptions<T>): Subscription;
