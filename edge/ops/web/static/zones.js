import { ask, element, find, fromTemplate, say } from "./common.js";

const clamp = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1000) / 1000;

function place(node, [x, y]) {
  Object.assign(node.style, { left: `${x * 100}%`, top: `${y * 100}%` });
  return node;
}

/** Draws a camera's zones over its picture, and edits them. Corners are fractions of the frame. */
export class Zones {
  constructor(card, address) {
    Object.assign(this, { card, address, zones: [], selected: null, editing: false });
    this.view = find(".view", card);
    const actions = {
      edit: () => this.begin(),
      add: () => this.add(),
      undo: () => (this.selected?.points.pop(), this.draw()),
      cancel: () => this.finish(),
      save: () => this.save(),
    };
    for (const [name, action] of Object.entries(actions)) find(`.${name}`, card).onclick = action;
    this.view.onpointerdown = (event) => this.grab(event);
  }

  async refresh() {
    if (this.editing) return;
    const saved = await ask(this.address);
    if (this.editing) return;
    this.saved = saved;
    this.showSaved();
    find(".edit", this.card).disabled = false; // saving sooner would replace zones not yet seen
  }

  showSaved() {
    const entries = Object.entries(structuredClone(this.saved));
    this.zones = entries.map(([name, zone]) => ({ name, ...zone }));
    this.draw();
  }

  begin() {
    this.setEditing(true);
    this.selected = this.zones.at(-1);
    if (this.selected) this.list();
    else this.add();
  }

  finish() {
    this.setEditing(false);
    this.selected = null;
    this.showSaved();
  }

  setEditing(editing) {
    this.editing = editing;
    this.card.classList.toggle("editing", editing);
    find(".editor", this.card).hidden = !editing;
    say(find(".error", this.card), "");
  }

  add() {
    let number = 1;
    while (this.zones.some((zone) => zone.name === `zone ${number}`)) number += 1;
    this.selected = { name: `zone ${number}`, kind: "rest", points: [] };
    this.zones.push(this.selected);
    this.list();
  }

  async save() {
    const drawn = this.zones.filter((zone) => zone.points.length);
    const byName = Object.fromEntries(drawn.map(({ name, ...zone }) => [name, zone]));
    try {
      const open = drawn.find((zone) => zone.points.length < 3);
      if (open) throw new Error(`"${open.name}" needs three corners or more`);
      if (Object.keys(byName).length < drawn.length) throw new Error("two zones share a name");
      this.saved = await ask(this.address, byName);
      this.finish();
    } catch (error) {
      say(find(".error", this.card), `Not saved: ${error.message}`);
    }
  }

  grab(event) {
    if (!this.selected || event.button !== 0) return;
    const { points } = this.selected;
    const index = event.target.cornerIndex ?? points.length;
    // Measured once: a new incident that pushes the picture down must not move the corner in it.
    const box = this.view.getBoundingClientRect();
    const move = ({ clientX, clientY }) => {
      points[index] = [(clientX - box.left) / box.width, (clientY - box.top) / box.height].map(clamp);
      this.draw();
    };
    this.view.setPointerCapture(event.pointerId);
    this.view.onpointermove = move;
    this.view.onlostpointercapture = () => (this.view.onpointermove = null);
    if (index === points.length) move(event);
  }

  list() {
    find(".editor ul", this.card).replaceChildren(...this.zones.map((zone) => this.row(zone)));
    this.draw();
  }

  row(zone) {
    const row = fromTemplate("zone");
    const [name, kind, remove] = row.children;
    [name.value, kind.value] = [zone.name, zone.kind];
    row.oninput = () => {
      Object.assign(zone, { name: name.value.trim(), kind: kind.value });
      this.draw();
    };
    row.addEventListener("focusin", () => {
      this.selected = zone;
      this.draw();
    });
    remove.onclick = () => {
      this.zones = this.zones.filter((other) => other !== zone);
      this.selected = this.zones.at(-1);
      this.list();
    };
    return row;
  }

  draw() {
    const drawn = this.zones.filter((zone) => zone.points.length);
    const corners = (this.selected?.points ?? []).map((point, cornerIndex) =>
      place(element("span", { className: "corner", cornerIndex }), point));
    find("svg", this.view).replaceChildren(...drawn.map(polygon));
    find(".marks", this.view).replaceChildren(...drawn.map(label), ...corners);
    this.card.querySelectorAll(".editor li").forEach((row, index) =>
      row.classList.toggle("selected", this.zones[index] === this.selected));
  }
}

function polygon({ kind, points }) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
  shape.setAttribute("points", points.join(" "));
  shape.classList.add(kind);
  return shape;
}

function label({ name, kind, points }) {
  const mean = (axis) => points.reduce((sum, point) => sum + point[axis], 0) / points.length;
  const node = element("span", { className: `label ${kind}` }, `${name} · ${kind}`);
  node.style.setProperty("--left", `${100 * mean(0)}cqw`);
  return place(node, [mean(0), mean(1)]);
}
