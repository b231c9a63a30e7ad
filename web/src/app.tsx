// The frame around the screens, and signing in.

import { type JSX, render } from "preact";
import { useEffect } from "preact/hooks";
import { needsToken, signIn, token } from "./api";
import { Card, Empty, Form } from "./parts";
import { link, route } from "./route";
import { Entities } from "./screens/entities";
import { Entity } from "./screens/entity";
import { Overview } from "./screens/overview";
import { Runs } from "./screens/runs";
import { Sql } from "./screens/sql";
import { Views } from "./screens/views";
import { theme, toggleTheme } from "./theme";
import { language, t, toggleLanguage } from "./words";

function SignIn(): JSX.Element {
  return (
    <div class="narrow">
      <Card title={t("Sign in")}>
        <p role={token.value ? "alert" : undefined} class={token.value ? "problem" : "quiet"}>
          {token.value
            ? t("The server does not know this token.")
            : t("This server wants a token. It is kept until you close the tab.")}
        </p>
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

function Screen(): JSX.Element {
  const { screen, parameters } = route.value;
  const { type = "", id = "" } = parameters;
  switch (screen) {
    case "":
      return <Overview />;
    case "entities":
      return <Entities />;
    case "entity":
      return <Entity key={`${type}/${id}`} type={type} id={id} />;
    case "sql":
      return <Sql />;
    case "views":
      return <Views />;
    case "runs":
      return <Runs />;
    default:
      return <Empty>{t("There is no such page.")}</Empty>;
  }
}

function App(): JSX.Element {
  const tabs = Object.entries({
    "": t("Overview"),
    entities: t("Entities"),
    sql: "SQL",
    views: t("Views"),
    runs: t("Runs"),
  });
  const current = route.value.screen === "entity" ? "entities" : route.value.screen;
  const title = tabs.find(([screen]) => screen === current)?.[1];
  useEffect(() => {
    document.title = title ? `${title} · Reprise` : "Reprise";
  }, [title]);
  const signOut = () => (signIn(""), location.reload());
  return (
    <>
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
          <button onClick={toggleLanguage}>{language.value === "en" ? "中文" : "English"}</button>
          <button onClick={toggleTheme}>{theme.value === "dark" ? t("Light") : t("Dark")}</button>
          {token.value && !needsToken.value && <button onClick={signOut}>{t("Sign out")}</button>}
        </div>
      </header>
      <main>{needsToken.value ? <SignIn /> : <Screen />}</main>
    </>
  );
}

render(<App />, document.body);
