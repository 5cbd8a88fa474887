"use strict";

// Names reach the page only through fillText, textContent and Option, never as markup.
const $ = (id) => document.getElementById(id);
const run = JSON.parse($("data").textContent);
const faults = run.faults ?? [];
const violations = run.violations ?? [];
const chart = $("chart");
const pen = chart.getContext("2d");
const palette = getComputedStyle(document.documentElement);
const colour = (name) => palette.getPropertyValue("--" + name);

const SECOND = 1e9, LEFT = 150, RIGHT = 12, AXIS = 22, GAP = 9, FAULT_ROW = 17, LOCK_ROW = 15, LOCKS_AT_ONCE = 8;

const grants = new Map([...(run.grants ?? []), ...violations.flatMap((v) => v.grants ?? [])].map((g) => [g.id, g]));
const grantsByLock = new Map([...violations.map((v) => v.lock ?? ""), ...[...grants.values()].map((g) => g.lock)].map((lock) => [lock, []]));
for (const grant of grants.values()) grantsByLock.get(grant.lock).push(grant);
const allLocks = [...grantsByLock.keys()];
const recordedUntil = run.truncated ? run.grants.at(-1).granted_ns : run.elapsed_ns;

let locks = allLocks.slice(0, LOCKS_AT_ONCE).sort();
let from = 0, to = recordedUntil;
let width, height;
let targets = []; // what the pointer can rest on; later ones lie on top
let dragStart = null;

const x = (time) => LEFT + ((time - from) / (to - from)) * (width - LEFT - RIGHT);
const timeAt = (px) => from + ((px - LEFT) / (width - LEFT - RIGHT)) * (to - from);
const seconds = (time) => (time / SECOND).toFixed(3) + " s";
const range = (n) => Array.from({ length: n }, (_, i) => i);

function text(words, px, py, { fill = "soft", align = "left", bold = false, room = Infinity } = {}) {
  pen.font = `${bold ? "700 " : ""}11px system-ui, sans-serif`;
  pen.textAlign = align;
  pen.textBaseline = "middle";
  pen.fillStyle = colour(fill);
  const fits = pen.measureText(words).width <= room;
  if (fits) pen.fillText(words, px, py);
  return fits;
}

// span reports whether one of the labels fitted.
function span(start, end, top, tall, fill, { labels = [], ink = "paper", tip } = {}) {
  if (end < from || start > to) return false;
  const left = Math.max(x(start), LEFT), wide = Math.max(Math.min(x(end), width - RIGHT) - left, 1.2);
  pen.fillStyle = colour(fill);
  pen.fillRect(left, top, wide, tall);
  if (tip) targets.push({ left: left - 1, right: left + wide + 1, top, bottom: top + tall, tip });
  return wide > 24 && labels.some((label) => text(label, left + 3, top + tall / 2 + 0.5, { fill: ink, room: wide - 6 }));
}

function marker(time, middle, fill, corners, tip, label = "") {
  if (time < from || time > to) return;
  const px = x(time), radius = 8;
  pen.beginPath();
  for (const i of range(corners)) pen.lineTo(px + radius * Math.cos((2 * Math.PI * i) / corners), middle + radius * Math.sin((2 * Math.PI * i) / corners));
  pen.closePath();
  pen.fillStyle = colour(fill);
  pen.strokeStyle = colour("paper");
  pen.fill();
  pen.stroke();
  text(label, px, middle + 0.5, { fill: "paper", align: "center", bold: true });
  targets.push({ left: px - radius, right: px + radius, top: middle - radius, bottom: middle + radius, tip });
}

function drawAxis() {
  const rough = (to - from) / Math.max((width - LEFT) / 90, 1);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((m) => m * decade).find((s) => s >= rough);
  for (let time = Math.ceil(from / step) * step; time <= to; time += step) {
    pen.fillStyle = colour("line");
    pen.fillRect(x(time), AXIS - 4, 1, height);
    text(`${+(time / SECOND).toFixed(6)} s`, x(time), 9, { align: "center", room: 2 * (width - x(time)) });
  }
}

// drawRows returns where each row begins.
function drawRows(title, noun, count, top, tall) {
  const letters = [...title];
  text(letters.length > 13 ? letters.slice(0, 12).join("") + "…" : title, 0, top + tall / 2, { fill: "ink", bold: true });
  targets.push({ left: 0, right: LEFT, top, bottom: top + count * tall, tip: () => title });
  return range(count).map((i) => {
    const rowTop = top + i * tall;
    text(`${noun} ${i}`, LEFT - 8, rowTop + tall / 2, { align: "right" });
    pen.globalAlpha = 0.3;
    span(from, to, rowTop + 1, tall - 2, "line");
    pen.globalAlpha = 1;
    return rowTop;
  });
}

function drawFaults(nodeRows, clientRows) {
  const beside = []; // labels that do not fit their bars
  for (const fault of faults) {
    const tip = () => `${seconds(fault.start_ns)}: ${fault.text}${fault.fired ? "" : " (never fired)"}`;
    const rows = fault.clients ? fault.clients.map((i) => clientRows[i]) : (fault.nodes ?? []).map((i) => nodeRows[i]);
    const fill = !fault.clients ? "node-fault" : fault.kind === "pause" ? "pause" : "link-fault";
    for (const top of rows) {
      const end = Math.max(fault.end_ns, timeAt(x(fault.start_ns) + 4));
      const labelled = span(fault.start_ns, end, top + 1, FAULT_ROW - 2, fill, { labels: [fault.kind], tip });
      if (!labelled && end >= from && end <= to) beside.push([fault.kind, x(end) + 3, top + FAULT_ROW / 2, fill]);
    }
  }
  for (const [kind, px, py, fill] of beside) {
    const obstacles = targets.filter((t) => t.top < py && py < t.bottom && t.right > px).map((t) => t.left);
    text(kind, px, py, { fill, room: Math.min(width, ...obstacles) - px });
  }
}

function describe(grant) {
  const lines = [
    `Client ${grant.client} on ${grant.lock} (${grant.mode}${grant.slots ? " " + (grant.slot ?? 0) : ""}), ${grant.token ? "token " + grant.token : "no token"}`,
    `${seconds(grant.requested_ns)} asked`,
    `${seconds(grant.granted_ns)} granted, ${grant.last_valid_ns ? "last seen valid at " + seconds(grant.last_valid_ns) : "never seen valid"}`,
  ];
  for (const access of (grant.accesses ?? []).slice(0, 12)) {
    const what = access.refused ? `${access.write ? "write" : "read"} refused: stale token` : `${access.write ? "wrote" : "read"} ${access.value}`;
    lines.push(`${seconds(access.at_ns)} ${what}`);
  }
  return lines.join("\n");
}

function drawLeases(lock, rows) {
  pen.globalAlpha = 0.13;
  for (const pause of faults.filter((fault) => fault.kind === "pause")) {
    for (const client of pause.clients ?? []) span(pause.start_ns, pause.end_ns, rows[client] + 1, LOCK_ROW - 2, "pause");
  }
  pen.globalAlpha = 1;
  for (const grant of grantsByLock.get(lock)) {
    const top = rows[grant.client] + 2, tip = () => describe(grant), shared = grant.mode === "shared";
    const checked = Math.max(grant.last_valid_ns, grant.granted_ns);
    const labels = grant.token ? [`token ${grant.token}`, `token …${String(grant.token).slice(-4)}`, `…${String(grant.token).slice(-3)}`] : ["no token"];
    span(grant.granted_ns, checked, top, LOCK_ROW - 4, shared ? "shared" : "lease", { labels, ink: shared ? "ink" : "paper", tip });
    if (x(grant.ended_ns) - x(checked) > 2) span(checked, grant.ended_ns, top, LOCK_ROW - 4, "stale", { labels, ink: "ink", tip });
  }
}

function drawMarkers(lock, rows) {
  const middle = (grant) => (grant ? rows[grant.client] + LOCK_ROW / 2 : rows[0] + (rows.length * LOCK_ROW) / 2);
  for (const grant of grantsByLock.get(lock)) {
    for (const access of grant.accesses ?? []) {
      if (access.refused) marker(access.at_ns, middle(grant), "refused", 4, () => describe(grant));
    }
  }
  for (const violation of violations.filter((v) => (v.lock ?? "") === lock).reverse()) {
    const tip = () => `Violation ${violation.number}, of ${violation.property}\n${violation.text}`;
    marker(violation.at_ns, middle(violation.grants?.[0]), "violation", 24, tip, String(violation.number));
  }
}

function draw() {
  width = chart.clientWidth;
  height = AXIS + (run.nodes + run.clients) * FAULT_ROW + 2 * GAP + locks.length * (run.clients * LOCK_ROW + GAP);
  chart.style.height = height + "px";
  chart.width = width * devicePixelRatio;
  chart.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  targets = [];
  drawAxis();
  if (run.healed_ns) span(run.healed_ns, run.healed_ns, AXIS - 4, height, "refused", { tip: () => `${seconds(run.healed_ns)}: all faults healed` });
  let top = AXIS;
  const section = (title, noun, count, tall) => {
    const rows = drawRows(title, noun, count, top, tall);
    top += count * tall + GAP;
    return rows;
  };
  drawFaults(section("Node faults", "node", run.nodes, FAULT_ROW), section("Client faults", "client", run.clients, FAULT_ROW));
  for (const lock of locks) {
    const rows = section(lock, "client", run.clients, LOCK_ROW);
    drawLeases(lock, rows);
    drawMarkers(lock, rows);
  }
}

function zoom(start, end) {
  from = Math.max(start, 0);
  to = Math.max(end, from + SECOND / 1000);
  draw();
}

function show(lock, times) {
  if (!locks.includes(lock)) locks = [lock];
  const start = Math.min(...times), end = Math.max(...times), margin = Math.max((end - start) / 4, SECOND / 20);
  zoom(start - margin, end + margin);
  $("timeline").scrollIntoView();
}

chart.onpointerdown = (event) => {
  dragStart = Math.max(event.offsetX, LEFT);
  chart.setPointerCapture(event.pointerId);
};
chart.onpointerup = (event) => {
  const [left, right] = [dragStart ?? event.offsetX, Math.max(event.offsetX, LEFT)].sort((a, b) => a - b);
  dragStart = null;
  if (right - left > 4) zoom(timeAt(left), timeAt(right));
  else draw();
};
chart.onpointercancel = () => (dragStart = null);
chart.onpointerleave = () => ($("tip").hidden = true);
chart.onpointermove = ({ offsetX, offsetY, clientX, clientY }) => {
  if (dragStart !== null) {
    draw();
    pen.fillStyle = "#2563c926";
    pen.fillRect(dragStart, 0, Math.max(offsetX, LEFT) - dragStart, height);
  }
  const tip = $("tip");
  const target = dragStart === null && targets.findLast((t) => offsetX >= t.left && offsetX <= t.right && offsetY >= t.top && offsetY <= t.bottom);
  tip.hidden = !target;
  if (target) {
    tip.textContent = target.tip();
    tip.style.left = "0";
    tip.style.left = Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20) + "px";
    tip.style.top = Math.min(clientY + 14, innerHeight - tip.offsetHeight - 8) + "px";
  }
};
$("reset").onclick = () => zoom(0, run.elapsed_ns);
onresize = draw;

for (const button of document.querySelectorAll("[data-violation]")) {
  const violation = violations[button.dataset.violation - 1];
  button.onclick = () => show(violation.lock ?? "", [violation.at_ns, ...(violation.grants ?? []).flatMap((g) => [g.granted_ns, g.ended_ns])]);
}
for (const button of document.querySelectorAll("[data-grant]")) {
  const grant = grants.get(+button.dataset.grant);
  button.onclick = () => show(grant.lock, [grant.granted_ns, grant.ended_ns]);
}

if (allLocks.length > LOCKS_AT_ONCE) {
  const first = locks;
  $("lock").append(new Option(`${LOCKS_AT_ONCE} of ${allLocks.length} locks`), ...allLocks.map((lock) => new Option(lock)));
  $("lock").hidden = false;
  $("lock").onchange = ({ target: { selectedIndex } }) => {
    locks = selectedIndex === 0 ? first : [allLocks[selectedIndex - 1]];
    draw();
  };
}
if (run.truncated) {
  $("note").textContent = `After ${seconds(recordedUntil)} only the leases in a violation are drawn. The verdict covers all of them.`;
  $("note").hidden = false;
}
draw();
