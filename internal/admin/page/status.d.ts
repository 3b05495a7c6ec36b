// What GET /status answers, as far as the page shows it.

export interface Snapshot {
  id: string;
  state: string;
  reason: string;
  collection?: string;
  namespaces: string[];
  sinks?: string[];
  progress: number;
  total: number;
  error?: string;
  endedAt?: string;
}

export interface Sink {
  name: string;
  address: string;
  state: string;
  stopped?: boolean;
  stoppedAt?: { change: string; cause: string };
  pause?: { since: string };
  ownCursor?: boolean;
  lagSeconds: number;
  timeLeftSeconds: number | null;
  lastError?: string;
  lastErrorAt?: string;
}

export interface Gap {
  id: string;
  reason: string;
  from: string;
  to: string;
  repair: string;
}

export interface Status {
  name: string;
  at: string;
  ageSeconds: number;
  healthy: boolean;
  attention: string[];
  state: string;
  leader: { host: string; pid: number; silent?: boolean } | null;
  instance: { state: string; version: string };
  position?: string;
  positionAgeSeconds: number;
  lagSeconds: number;
  messagesPerSecond: number;
  oplog: { windowSeconds: number; timeLeftSeconds: number; ageSeconds: number } | null;
  collections: { namespace: string; perSecond: number }[];
  sinks: Sink[];
  snapshots: Snapshot[];
  endedSnapshots: Snapshot[];
  gaps: Gap[];
  sensitiveFields: { count: number; first?: string[] };
}
