// Wording. Pure functions of the hub's answers and the seconds left.

// Rounded down, so that nobody counts on time that they do not have.
export function durationText(seconds) {
  const minutes = Math.floor(Math.max(0, seconds) / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  if (hours) return minutes % 60 ? `${hours} h ${minutes % 60} min` : `${hours} h`;
  return minutes ? `${minutes} min` : `${Math.max(0, Math.floor(seconds))} s`;
}

export function stopText(seconds) {
  return seconds > 0 ? `stops in ${durationText(seconds)}` : "is due to stop";
}

// Maintenance is announced days ahead. Until its last hour it is news, and no cause for alarm.
export function isUrgent(server, seconds) {
  return Boolean(server?.warning) && !(server.stop_reason === "maintenance" && seconds > 3600);
}

// The hub does not know this browser's time zone, and writes UTC.
export function localTimes(text) {
  const style = { weekday: "short", month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  return text.replace(/\w{3} (\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC/g, (_, day, time) =>
    new Date(`${day}T${time}Z`).toLocaleString(undefined, style),
  );
}

// The hub's sentence opens with a time of its own, which would fall behind the countdown.
export function reasonText(warning) {
  const opening = /^This server will be stopped in [^,]*, because (.)/;
  return localTimes(warning)
    .replace(opening, (_, first) => first.toUpperCase())
    .replace("choose Keep it on the hub's GPU page", "keep it"); // the button is right here
}

function hoursText(hours) {
  return `${hours >= 100 ? Math.floor(hours) : Math.floor(hours * 10) / 10}`;
}

export function summary({ server, budgets, home }, seconds, stale) {
  const parts = [];
  if (server) {
    const use = stale || server.utilisation == null ? "" : ` at ${Math.round(server.utilisation)}%`;
    parts.push(`${server.units} × ${server.gpu_type}${use}`);
    if (server.borrowed) parts.push("borrowed");
  }
  if (budgets.length) {
    parts.push(`budget ${hoursText(Math.min(...budgets.map((budget) => budget.left)))} GPU-h`);
  }
  if (server && seconds !== null) {
    parts.push(server.warning || seconds <= 0 ? stopText(seconds) : `${durationText(seconds)} left`);
  }
  if (home?.percent != null) parts.push(`home ${home.percent}% full`);
  return parts.join(" · ");
}

export function details({ server, budgets, limits, home }, stale) {
  const lines = stale ? ["The hub is not answering, so this may be out of date."] : [];
  if (server) {
    const gib = (mib) => (mib / 1024).toFixed(1);
    const { utilisation, memory_used_mib: used, memory_total_mib: total } = server;
    lines.push(utilisation == null ? "GPU use is unknown." : `GPU use: ${Math.round(utilisation)}%.`);
    if (used != null) lines.push(`GPU memory: ${gib(used)}${total ? ` of ${gib(total)}` : ""} GiB.`);
    if (server.terms) lines.push(localTimes(server.terms));
    if (server.kept_until) lines.push(`Kept until ${new Date(server.kept_until).toLocaleString()}.`);
    if (server.stops_at) lines.push(`Stops at ${new Date(server.stops_at).toLocaleString()}.`);
  }
  if (home?.text) lines.push(home.text);
  return [...lines, ...[...limits, ...budgets].map((entry) => entry.text)].join("\n");
}

export function listing(names, most = 8) {
  const shown =
    names.length > most ? [...names.slice(0, most - 1), `${names.length - most + 1} more`] : names;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} and ${shown.at(-1)}` : (shown[0] ?? "");
}

export function cameBack({ outcome }) {
  return outcome === "restored" || outcome === "partly";
}

export function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

// A list for `blocks`, or null for no losses.
export function lossList(losses) {
  const items = (losses ?? []).map(({ name, notebook, why }) => {
    return [name, `${notebook && notebook !== name ? ` in ${notebook}` : ""}: ${why}`];
  });
  return items.length ? { items } : null;
}
