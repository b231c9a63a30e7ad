// All that a screen shows follows from the URL, so that it can be shared. Two parameters belong to
// the whole page, and every link passes them on: `branch`, and the `version` that is pinned.

import { computed, signal } from "@preact/signals";
import { type Parameters, search } from "./api";

function read(): { screen: string; parameters: Parameters } {
  const [, screen = "", query] = /^#?\/?([^?]*)(.*)/.exec(location.hash) ?? [];
  return { screen, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

export const route = signal(read());
addEventListener("hashchange", () => {
  route.value = read();
});

/** The main line has no name here. */
export const branch = computed(() => route.value.parameters.branch || undefined);

export const pinnedVersion = computed(() => {
  const { version = "" } = route.value.parameters;
  return /^\d{1,15}$/.test(version) ? Number(version) : undefined;
});

export function link(screen: string, parameters: Parameters = {}): string {
  return `#/${screen}${search({ branch: branch.value, version: pinnedVersion.value?.toString(), ...parameters })}`;
}

export function linkHere(changes: Parameters): string {
  return link(route.value.screen, { ...route.value.parameters, ...changes });
}

export function change(changes: Parameters): void {
  history.pushState(null, "", linkHere(changes));
  route.value = read();
}

/** Changes some parameters so that the back button passes over the change. */
export function adjust(changes: Parameters): void {
  history.replaceState(null, "", linkHere(changes));
  route.value = read();
}

/** Gives the page of a list that a parameter holds, counted from 0. */
export function pageIn(name: string): number {
  const written = route.value.parameters[name] ?? "";
  return /^\d{1,12}$/.test(written) ? Number(written) : 0;
}

export function turnPage(name: string, page: number): void {
  change({ [name]: page ? String(page) : undefined });
}
