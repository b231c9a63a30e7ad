// The store's branches. Making or dropping one is no commit, so the head does not tell of it, and
// whoever shows them asks again from time to time.

import { records, sql } from "./api";

export const MAIN = "main";

export interface Branch {
  name: string;
  from_version: number;
  version: number;
  event_count: number;
  created_at: string;
}

export async function readBranches(signal: AbortSignal): Promise<Branch[]> {
  const query =
    "SELECT name, from_version, version, event_count, created_at FROM system.branches ORDER BY name";
  return records(await sql(signal, query)) as unknown as Branch[];
}
