// Sets one of the two clocks, by sliding from event to event or by typing any time.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { sql } from "../../api";
import { Form } from "../../controls";
import { text, time } from "../../format";
import { useAction } from "../../load";
import { Problem } from "../../parts";
import { adjust, branch, change, route } from "../../route";
import { t } from "../../words";
import { placeOf } from "./life";

/** A slider that is being dragged asks the server only when it has rested for so long. */
const PAUSE_MS = 80;

/** The server reads a typed time, as only it knows the store's zone. */
async function readTyped(typed: string): Promise<string> {
  const parameters = [typed.replace(/ UTC$/, "Z")];
  const result = await sql(undefined, "SELECT CAST($1 AS TIMESTAMPTZ)", parameters, {
    branch: branch.peek(),
  });
  return text(result.rows[0]?.[0]);
}

interface Props {
  label: string;
  /** The URL holds the time under this name, and none for the present. */
  parameter: "at" | "known_at";
  stops: string[];
}

export function Slider({ label, parameter, stops }: Props): JSX.Element {
  // What was dragged to is kept as a time, because new events can move the stops meanwhile.
  const [dragged, setDragged] = useState<{ time: string | undefined }>();
  const [typed, setTyped] = useState<string>();
  const action = useAction();
  const chosen = dragged ? dragged.time : route.value.parameters[parameter] || undefined;
  useEffect(() => {
    if (!dragged) return;
    const timer = setTimeout(() => {
      adjust({ [parameter]: dragged.time, page: undefined });
      setDragged(undefined);
    }, PAUSE_MS);
    return () => clearTimeout(timer);
  }, [dragged]);
  const slide = (place: number): void => {
    setTyped(undefined);
    setDragged({ time: place === stops.length - 1 ? undefined : stops[place] });
  };
  const submit = async (): Promise<void> => {
    if (typed === undefined) return;
    const read = typed.trim() ? await readTyped(typed.trim()) : undefined;
    change({ [parameter]: read, page: undefined });
    setTyped(undefined);
  };
  const shownTime = time(chosen ?? stops.at(-1));
  return (
    <>
      <div class="slider">
        <span>{label}</span>
        <input
          type="range"
          aria-label={label}
          aria-valuetext={shownTime}
          min={0}
          max={stops.length - 1}
          value={Math.max(0, placeOf(stops, chosen))}
          disabled={stops.length < 2}
          onInput={(event) => slide(event.currentTarget.valueAsNumber)}
        />
        <Form onSubmit={() => action.run(submit)}>
          <input
            aria-label={t("{}, typed", label)}
            value={typed ?? shownTime}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
          <button disabled={typed === undefined}>{t("Go")}</button>
        </Form>
      </div>
      {action.failure && typed !== undefined && <Problem>{action.failure}</Problem>}
    </>
  );
}
