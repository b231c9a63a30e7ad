// Where events came from, and how long they took to arrive. The overview sums this up by source, and
// the list of late events picks from it, so both go by one definition.

/** An event counts as late on the overview if it took longer than this. */
export const LATE_SECONDS = 60;

/**
 * Each event, with its `lateness` in seconds. An event that names no source is known by the `file`
 * that it was imported from. A correction or a void has no lateness, as it is meant to come afterwards.
 */
export const ARRIVALS = `
  SELECT e.position, e.event_id, e.entity_type, e.entity_id, e.business_time, e.record_time,
    coalesce(e.source_system, '') AS source,
    CASE WHEN e.source_system IS NULL THEN coalesce(v.source, '') ELSE '' END AS file,
    CASE WHEN e._supersedes IS NULL
      THEN CAST(CAST(e.record_time AS BIGINT) - CAST(e.business_time AS BIGINT) AS DOUBLE) / 1000000
    END AS lateness
  FROM events e
  LEFT JOIN (SELECT version, source FROM system.versions WHERE kind = 'import') v ON v.version = e._version`;
