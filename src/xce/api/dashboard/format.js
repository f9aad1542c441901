// Numbers and times for people. What is unknown is a dash.

const known = (format) => (value) => (value === null || value === undefined ? "–" : format(value));
const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

export const number = known(plain.format);
export const compact = known(short.format);
export const percent = known((share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`));
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const jobName = ({ id, index }) => (index === null || index === undefined ? `${id}` : `${id}[${index}]`);

export const size = known((bytes) => {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  return `${plain.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
});

export const duration = known((seconds) => {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)}ms`;
  if (seconds < 10) return `${plain.format(seconds)}s`;
  const whole = Math.floor(seconds);
  const parts = [
    [whole / 86400, "d"],
    [(whole / 3600) % 24, "h"],
    [(whole / 60) % 60, "m"],
    [whole % 60, "s"],
  ];
  const largest = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(largest, largest + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => `${Math.floor(amount)}${unit}`).join(" ");
});

const clockFormat = (options) => new Intl.DateTimeFormat("en", { hourCycle: "h23", ...options });
const MINUTES = { hour: "2-digit", minute: "2-digit" };
const DAY = { month: "short", day: "numeric" };
const [toSecond, toMinute, toDay, dayAndSecond] = [
  { ...MINUTES, second: "2-digit" },
  MINUTES,
  DAY,
  { ...DAY, ...MINUTES, second: "2-digit" },
].map(clockFormat);

export const minute = (time) => toMinute.format(new Date(time));
export const day = (time) => toDay.format(new Date(time));

/** In the viewer's time zone, with the day unless that is today. */
export const moment = known((time) => {
  const date = new Date(time);
  return (date.toDateString() === new Date().toDateString() ? toSecond : dayAndSecond).format(date);
});

export function secondsBetween(start, end) {
  return start ? Math.max((end ? Date.parse(end) : Date.now()) - Date.parse(start), 0) / 1000 : null;
}

export function ago(time) {
  const seconds = secondsBetween(time);
  return seconds < 10 ? "just now" : `${duration(seconds).split(" ")[0]} ago`;
}
