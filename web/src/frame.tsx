// What stands around every screen: the tabs, the branch picker, warnings about the server, and signing in.

import type { JSX } from "preact";
import { useEffect } from "preact/hooks";
import { needsToken, signIn, token } from "./api";
import { Choice, Form, named } from "./controls";
import { clock, duration } from "./format";
import { head, lostSince } from "./head";
import { MAIN, readBranches } from "./lines";
import { every, useLoad } from "./load";
import { Card, Problem } from "./parts";
import { branch, change, link, route } from "./route";
import { theme, toggleTheme } from "./theme";
import { language, t, toggleLanguage } from "./words";

const BRANCHES_MS = 4000;
/** A healthy follower hears from its writer several times a second. */
const WORRYING_LAG_SECONDS = 5;
/** These screens have no tab of their own. */
const PARENT_TABS = new Map([
  ["entity", "entities"],
  ["late", ""],
]);

export function SignIn(): JSX.Element {
  return (
    <div class="narrow">
      <Card title={t("Sign in")}>
        {token.value ? (
          <Problem>{t("The server does not know this token.")}</Problem>
        ) : (
          <p class="quiet">{t("This server wants a token. It is kept until you close the tab.")}</p>
        )}
        <Form onSubmit={({ token = "" }) => signIn(token.trim())}>
          <input
            name="token"
            type="password"
            aria-label={t("Token")}
            placeholder={t("Token")}
            pattern="\s*[!-~]+\s*"
            required
            autofocus
          />
          <button class="primary">{t("Sign in")}</button>
        </Form>
      </Card>
    </div>
  );
}

function signOut(): void {
  // The text in the SQL editor goes too, as it belongs to the same user.
  sessionStorage.clear();
  location.reload();
}

function BranchPicker(): JSX.Element {
  const load = useLoad(readBranches, [], every(BRANCHES_MS));
  const names = load.value?.map(({ name }) => name) ?? [];
  // The same number means another commit on another line, so a pin does not come along.
  const pick = (name: string): void => change({ branch: name, version: undefined });
  return (
    <span class={branch.value ? "picker branched" : "picker"}>
      <Choice
        label={t("Branch")}
        value={branch.value ?? ""}
        options={[["", MAIN], ...named(names)]}
        onChange={pick}
      />
    </span>
  );
}

export function Header(): JSX.Element {
  const tabs = Object.entries({
    "": t("Overview"),
    entities: t("Entities"),
    sql: "SQL",
    views: t("Views"),
    branches: t("Branches"),
    runs: t("Runs"),
    cases: t("Cases"),
    server: t("Server"),
  });
  const current = PARENT_TABS.get(route.value.screen) ?? route.value.screen;
  const title = tabs.find(([screen]) => screen === current)?.[1];
  useEffect(() => {
    document.title = title ? `${title} · Reprise` : "Reprise";
  }, [title]);
  return (
    <header class="top">
      <a class="brand" href={link("")}>
        Reprise
      </a>
      <nav>
        {tabs.map(([screen, name]) => (
          <a key={screen} href={link(screen)} aria-current={screen === current ? "page" : undefined}>
            {name}
          </a>
        ))}
      </nav>
      <div class="tools">
        {!needsToken.value && <BranchPicker />}
        <button onClick={toggleLanguage}>{language.value === "en" ? "中文" : "English"}</button>
        <button onClick={toggleTheme}>{theme.value === "dark" ? t("Light") : t("Dark")}</button>
        {token.value && !needsToken.value && <button onClick={signOut}>{t("Sign out")}</button>}
      </div>
    </header>
  );
}

function warning(): string | undefined {
  if (lostSince.value) {
    return t(
      "The server has not answered since {}, so what you see may be out of date. Check that reprise serve is running. The page reconnects by itself.",
      clock(lostSince.value),
    );
  }
  const lag = head.value?.cluster?.lag_seconds ?? 0;
  if (lag > WORRYING_LAG_SECONDS) {
    return t("This server last knew of every commit {} ago, so there may be newer ones.", duration(lag));
  }
  return head.value?.write_failure ?? undefined;
}

export function Warnings(): JSX.Element {
  const text = warning();
  return <div class="warnings">{text && <Problem>{text}</Problem>}</div>;
}
