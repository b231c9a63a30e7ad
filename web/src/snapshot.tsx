// A screen shows one snapshot of the store. It loads all its parts at one version, replaces them
// together, and says above them which version that is and whether it is still the newest.
//
// A screen that is cheap to load follows new commits. One that runs the user's own query only offers
// to. A version in the URL pins either kind, so that a link shows others what its sender saw.

import type { ComponentChildren, JSX } from "preact";
import { head, lostSince, readHead } from "./head";
import { type Load, Loaded, useLoad } from "./load";
import { Badge } from "./parts";
import { Reader } from "./reader";
import { branch, linkHere, pinnedVersion } from "./route";
import { t } from "./words";

export interface Snapshot {
  version: number;
  /** It is set if commits arrived during a query that could have read any of them. */
  throughVersion?: number;
}

/** Gives a reader of the pinned version, or else of the newest. */
export async function openReader(signal: AbortSignal): Promise<Reader> {
  const line = branch.peek();
  const version = pinnedVersion.peek() ?? (await readHead(signal)).version;
  return new Reader(signal, line, version);
}

export function isBehind({ version }: Snapshot): boolean {
  return pinnedVersion.peek() === undefined && head.peek()?.version !== version;
}

/** Loads a screen at one version, and again as a whole after each new commit. */
export function useSnapshot<T>(read: (reader: Reader) => Promise<T>, inputs: unknown[]): Load<T & Snapshot> {
  const fetch = async (signal: AbortSignal): Promise<T & Snapshot> => {
    const reader = await openReader(signal);
    return { ...(await read(reader)), version: reader.version };
  };
  return useLoad<T & Snapshot>(fetch, [...inputs, pinnedVersion.value], isBehind);
}

interface VersionBarProps {
  of: Snapshot | undefined;
  /** A screen that does not follow gives the way to load it again. */
  onRefresh?: () => void;
}

function Standing({ of, onRefresh }: VersionBarProps & { of: Snapshot }): JSX.Element {
  const newest = head.value?.version ?? of.version;
  if (lostSince.value) return <Badge tone="bad">{t("not connected")}</Badge>;
  if (newest <= of.version) return <Badge>{onRefresh ? t("newest") : t("following")}</Badge>;
  if (!onRefresh) return <Badge tone="late">{t("loading version {}", newest)}</Badge>;
  return (
    <>
      <Badge tone="late">{t("the store is now at version {}", newest)}</Badge>
      <button onClick={onRefresh}>{t("Read the newest")}</button>
    </>
  );
}

function versionName({ version, throughVersion }: Snapshot): string {
  if (throughVersion === undefined) return t("Version {}", version);
  return t("A version from {} to {}", version, throughVersion);
}

export function VersionBar({ of, onRefresh }: VersionBarProps): JSX.Element {
  const pinned = pinnedVersion.value;
  const newest = head.value?.version;
  return (
    <div class="tools version" role="group" aria-label={t("Version")}>
      {of && <strong>{versionName(of)}</strong>}
      {pinned === undefined && of && (
        <>
          <Standing of={of} onRefresh={onRefresh} />
          <a href={linkHere({ version: String(of.version) })}>{t("Pin this version")}</a>
        </>
      )}
      {pinned !== undefined && (
        <>
          <Badge tone="late">{t("pinned")}</Badge>
          {newest !== undefined && <span class="quiet">{t("The newest is {}.", newest)}</span>}
          <a href={linkHere({ version: undefined })}>{t("Unpin")}</a>
        </>
      )}
    </div>
  );
}

interface ScreenProps<T> {
  title: ComponentChildren;
  load: Load<T>;
  children: (value: T) => ComponentChildren;
}

/** Lays out a screen that follows new commits. */
export function Following<T extends Snapshot>({ title, load, children }: ScreenProps<T>): JSX.Element {
  return (
    <>
      <div class="heading">
        <h1>{title}</h1>
        <VersionBar of={load.value} />
      </div>
      <Loaded load={load}>{children}</Loaded>
    </>
  );
}
