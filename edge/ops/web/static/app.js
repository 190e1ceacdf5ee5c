import { CameraView } from "./camera.js";
import { ask, duration, find, keepViews, repeat, say } from "./common.js";
import { showHealth } from "./health.js";
import { byUrgency, isAlarm, showIncidents, title } from "./incidents.js";
import { showTraces } from "./pir.js";

const cameras = new Map();
let health = null;

/** The one thing that someone glancing at the page should know, gravest first. */
function verdict() {
  const alarm = byUrgency(health.incidents).find(isAlarm);
  if (alarm) return [`${title(alarm)} · ${alarm.room}`, alarm.severity];
  const refused = health.mqtt.problem && health.outbox.queued; // other topics matter less
  if (!health.mqtt.connected || refused) return ["Alarms cannot be sent", "critical"];
  if (!health.ok) return ["Needs attention", "warning"];
  if (health.pauses.length) return ["Paused", "warning"];
  const sensors = Object.values(health.cameras).concat(Object.values(health.pir.nodes ?? {}));
  if (sensors.some(({ state }) => state === "starting")) return ["Starting", "info"];
  if (!sensors.some(({ state }) => state === "ok")) return ["Not watching", "warning"];
  return ["Watching", "good"];
}

function announce(text, tone) {
  say(find("#verdict"), text);
  find("#verdict").className = `verdict ${tone}`;
  if (!document.hidden) document.title = `${text} – ${health?.device ?? "edgewatch"}`;
}

async function refresh() {
  try {
    health = await ask("api/health");
  } catch (error) {
    find("#lost").hidden = false;
    announce("No connection", "critical");
    throw error;
  }
  find("#lost").hidden = true;
  announce(...verdict());
  say(find("#device"), health.device);
  say(find("#about"), `v${health.version} · up ${duration(health.uptime_s)}`);
  keepViews(cameras, Object.keys(health.cameras), find("#cameras"), (name) => new CameraView(name));
  for (const [name, view] of cameras) view.update(health.cameras[name]);
  showIncidents(health, command);
  showHealth(health);
}

async function command(payload) {
  const reply = await ask("api/command", payload).catch((error) => ({ error: error.message }));
  say(find("#refusal"), reply.ok ? "" : `Not done: ${reply.error}`);
  await refresh().catch(() => {}); // it has shown its own failure
}

// A hidden tab stops asking, so its title must not go on promising that all is well.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) document.title = health?.device ?? "edgewatch";
});

repeat(refresh, 1000);
repeat(async () => showTraces(health?.pir.nodes ? await ask("api/pir") : {}, health?.pir.nodes), 200);
