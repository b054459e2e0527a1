// Numbers, times and names as people read them.

const formats = [0, 1, 2].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));
const dates = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});
const clocks = new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" });
const weekdays = new Intl.DateTimeFormat(undefined, {
  weekday: "short",
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

export const zone = dates.resolvedOptions().timeZone.replaceAll("_", " ");
export const clock = (iso) => clocks.format(new Date(iso));
export const period = ({ start, end }) => weekdays.formatRange(new Date(start), new Date(end));

/** As a datetime-local field has it. */
export const localText = (date) => new Date(date - date.getTimezoneOffset() * 60000).toISOString().slice(0, 16);

/** The hub does not know the viewer's time zone, so its sentences are in UTC. */
export const localTimes = (text) =>
  text?.replace(/\w{3} (\d{4}-\d\d-\d\d) (\d\d:\d\d) UTC(?: \([\dT:-]+Z\))?/g, (_, day, time) =>
    weekdays.format(new Date(`${day}T${time}Z`)),
  );

export const number = (value, digits = 2) => formats[digits].format(value);
export const hours = (value) =>
  value > 0 && value < 0.005 ? "<0.01" : number(Math.max(0, value), value >= 100 ? 0 : value >= 1 ? 1 : 2);
export const usedShare = (row) =>
  row.measured_hours ? `${number((100 * row.used_hours) / row.measured_hours, 0)}%` : "";
export const percent = (share) =>
  share === null ? "" : share > 0 && share < 0.0005 ? "<0.1%" : `${number(100 * share, share < 0.1 ? 1 : 0)}%`;
export const money = (amount, currency) =>
  [amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 }), currency].join(" ").trim();
export const count = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const moment = (iso) => dates.format(new Date(iso));
export const day = (iso) => new Date(iso).toLocaleDateString(undefined, { dateStyle: "medium" });
export const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);

export function duration(seconds) {
  const minutes = Math.floor(Math.max(0, seconds) / 60);
  if (minutes < 1) return "<1 min";
  if (minutes < 60) return `${minutes} min`;
  const [large, small, units] =
    minutes < 2880
      ? [Math.floor(minutes / 60), minutes % 60, ["h", "min"]]
      : [Math.floor(minutes / 1440), Math.floor(minutes / 60) % 24, ["d", "h"]];
  return `${large} ${units[0]}` + (small ? ` ${small} ${units[1]}` : "");
}

// A limit, to the second.
export function exactDuration(seconds) {
  const [minutes, hours, days] = [60, 3600, 86400].map((size) => Math.floor(seconds / size));
  const parts = { d: days, h: hours % 24, min: minutes % 60, s: Math.ceil(seconds % 60) };
  return Object.entries(parts)
    .filter(([, number]) => number)
    .map(([unit, number]) => `${number} ${unit}`)
    .join(" ");
}

export const since = (iso) => duration((Date.now() - Date.parse(iso)) / 1000);
export const until = (iso) => duration((Date.parse(iso) - Date.now()) / 1000);
export const gpus = (row) => (row.gpu_type ? `${row.units} × ${row.gpu_type}` : (row.profile ?? "GPUs"));
export const serverName = (name) => (name ? `Server ${name}` : "Default server");
export const workOf = (row) => (row.job ? `job ${row.job}` : row.server);
export const noun = (row) =>
  row.job ? `job ${row.job}` : row.server ? `server “${row.server}”` : "default server";
export const whose = (row) => `${row.user}’s ${noun(row)}`;

/** A holder's warning as it reads to someone else, who needs no advice. */
export const theirWarning = (row) =>
  localTimes(row.warning)
    .replace(/^.*? will be stopped/, "Will be stopped")
    .replace(/; [^;]*$/, ".");

export function memory(row) {
  const gb = (mib) => number(mib / 1024, 1);
  if (row.memory_used_mib == null) return "unknown";
  return row.memory_total_mib
    ? `${gb(row.memory_used_mib)} of ${gb(row.memory_total_mib)} GB`
    : `${gb(row.memory_used_mib)} GB`;
}

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(bytes / 1024 ** power, 1)} ${["bytes", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** As the hub's sentences have it. */
export function diskSize(bytes) {
  const power = bytes >= 2 ** 30 ? 3 : 2;
  return `${number(bytes / 1024 ** power, power - 2)} ${power === 3 ? "GB" : "MB"}`;
}

/** KubeSpawner's own profile_list may hold HTML, of which only the words are wanted. */
export const profileName = ({ inherited, display_name: name }) =>
  inherited ? new DOMParser().parseFromString(name, "text/html").body.textContent : name;
