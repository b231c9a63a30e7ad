// What the server is doing at present. None of it is in the log, so this screen has no version.

import type { JSX } from "preact";
import { t } from "../../words";
import { Queries } from "./queries";
import { Servers } from "./servers";

export function Server(): JSX.Element {
  return (
    <>
      <h1>{t("Server")}</h1>
      <Servers />
      <Queries />
    </>
  );
}
