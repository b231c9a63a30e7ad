// The page starts here. The URL names a screen, and the frame stands around it.

import { type JSX, render } from "preact";
import { needsToken } from "./api";
import { Header, SignIn, Warnings } from "./frame";
import { lostSince, watchHead } from "./head";
import { Empty } from "./parts";
import { branch, route } from "./route";
import { Branches } from "./screens/branches";
import { Cases } from "./screens/cases";
import { Entities } from "./screens/entities";
import { Entity } from "./screens/entity";
import { LateEvents } from "./screens/late";
import { Overview } from "./screens/overview";
import { Runs } from "./screens/runs";
import { Server } from "./screens/server";
import { Sql } from "./screens/sql";
import { Views } from "./screens/views";
import { t } from "./words";

function Screen(): JSX.Element {
  const { screen, parameters } = route.value;
  const { type = "", id = "" } = parameters;
  switch (screen) {
    case "":
      return <Overview />;
    case "late":
      return <LateEvents />;
    case "entities":
      return <Entities />;
    case "entity":
      return <Entity key={JSON.stringify([type, id])} type={type} id={id} />;
    case "sql":
      return <Sql />;
    case "views":
      return <Views />;
    case "branches":
      return <Branches />;
    case "runs":
      return <Runs />;
    case "cases":
      return <Cases />;
    case "server":
      return <Server />;
    default:
      return <Empty>{t("There is no such page.")}</Empty>;
  }
}

function App(): JSX.Element {
  // The key makes a screen start anew on another branch, so nothing of one shows under the other's name.
  return (
    <>
      <Header />
      <Warnings />
      <main class={lostSince.value && "stale"}>
        {needsToken.value ? <SignIn /> : <Screen key={branch.value ?? ""} />}
      </main>
    </>
  );
}

watchHead();
render(<App />, document.body);
