// The end of a list that the server has cut short. It says how much is missing, and offers to fetch more.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { count } from "./format";
import { t } from "./words";

const FIRST_LIMIT = 200;
const GROWTH = 5;

/** Gives the most items to ask the server for, and a way to raise that. */
export function useLimit(): { limit: number; raise: () => void } {
  const [limit, setLimit] = useState(FIRST_LIMIT);
  return { limit, raise: () => setLimit(limit * GROWTH) };
}

interface Props {
  listed: number;
  total: number;
  onMore: () => void;
}

export function More({ listed, total, onMore }: Props): JSX.Element | null {
  if (listed >= total) return null;
  return (
    <p class="note">
      {t("Only {} of {} are listed.", count(listed), count(total))}{" "}
      <button onClick={onMore}>{t("List more")}</button>
    </p>
  );
}
