// Each server's role and lag.
//
// A server knows only itself and the writer, and the page may call no address but its own. So it
// lists every server that has answered there, which behind a load balancer is each in turn.

import type { JSX } from "preact";
import { useRef } from "preact/hooks";
import { get } from "../../api";
import { clock, duration } from "../../format";
import type { Status } from "../../head";
import { every, Loaded, useLoad } from "../../load";
import { Badge, Card } from "../../parts";
import { Table } from "../../table";
import { t } from "../../words";

const REFRESH_MS = 1000;
/** What a server said longer ago than this may no longer hold. */
const OLD_MS = 10_000;

interface Known {
  url: string;
  /** A writer that only a follower has told of has none. */
  report?: { status: Status; time: Date };
}

function isWriter({ report }: Known): boolean {
  return report?.status.cluster?.is_writer ?? true;
}

function Role({ of }: { of: Known }): JSX.Element {
  const role = isWriter(of) ? t("writer") : t("follower");
  const isOld = of.report && Date.now() - of.report.time.getTime() > OLD_MS;
  if (isOld) return <Badge tone="bad">{t("{}, when last heard", role)}</Badge>;
  return <Badge tone={isWriter(of) ? "good" : undefined}>{role}</Badge>;
}

function Address({ url }: { url: string }): JSX.Element {
  return /^https?:\/\//.test(url) ? <a href={`${url}/#/server`}>{url}</a> : <>{url}</>;
}

export function Servers(): JSX.Element {
  const heard = useRef(new Map<string, Known>()).current;
  const read = async (signal: AbortSignal): Promise<{ servers: Known[]; isCluster: boolean }> => {
    const status = await get<Status>("status", signal);
    const { cluster } = status;
    // The others know the writer by the URL that it advertises, which can differ from where it listens.
    const url = (cluster?.is_writer ? cluster.writer : status.server) ?? location.origin;
    heard.set(url, { url, report: { status, time: new Date() } });
    const servers = [...heard.values()];
    if (cluster?.writer && !heard.has(cluster.writer)) servers.push({ url: cluster.writer });
    return { servers, isCluster: cluster !== null };
  };
  const load = useLoad(read, [], every(REFRESH_MS));
  return (
    <Card title={t("Servers")}>
      <Loaded load={load}>
        {({ servers, isCluster }) => (
          <>
            <Table
              stacks
              rows={servers}
              columns={[
                { title: t("Server"), cell: ({ url }) => <Address url={url} /> },
                { title: t("Role"), cell: (known) => <Role of={known} /> },
                { title: t("Version"), cell: ({ report }) => report?.status.version ?? "–", style: "number" },
                {
                  title: t("Lag"),
                  cell: ({ report }) => duration(report && (report.status.cluster?.lag_seconds ?? 0)),
                  style: "number",
                },
                {
                  title: t("Last heard"),
                  cell: ({ report }) => (report ? clock(report.time) : t("through a follower")),
                },
              ]}
            />
            {isCluster && (
              <p class="note">
                {t(
                  "These are the writer and the servers that have answered at this address. There may be more followers, and reprise status --store URL,URL asks each.",
                )}
              </p>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}
