// The runs, as payload.py wrote them, and what the reader has chosen. Times are in nanoseconds.

async function loadRuns() {
  const bytes = Uint8Array.from(atob(byId("payload").textContent), (letter) => letter.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return (await new Response(text).json()).map((data) => new Run(data));
}

class Run {
  constructor(data) {
    Object.assign(this, data);
    this.count = this.steps.kind.length;
    this.tiles = this.tiles.map(([matrix, top, bottom, left, right]) => ({ matrix, top, bottom, left, right }));
    this.isCritical = new Set(this.critical);
    this.laneOf = new Int32Array(this.count);
    this.indexOf = new Int32Array(this.count);
    this.lanes.forEach((lane, number) =>
      lane.node.forEach((node, index) => {
        if (node < 0) return;
        this.laneOf[node] = number;
        this.indexOf[node] = index;
      }),
    );
  }

  // A span is { lane, index }: a step, or a copy.
  spanOf(node) {
    return { lane: this.lanes[this.laneOf[node]], index: this.indexOf[node] };
  }

  after(node) {
    const nodes = [];
    for (let later = node + 1; later < this.count; later++) {
      if (this.steps.before[later].includes(node)) nodes.push(later);
    }
    return nodes;
  }

  tileName(number) {
    const { matrix, top, bottom, left, right } = this.tiles[number];
    return `${matrix}[${top}:${bottom}, ${left}:${right}]`;
  }

  title({ lane, index }) {
    const node = lane.node[index];
    return node < 0 ? lane.kind[index] : `Step ${node}: ${lane.kind[index]}`;
  }

  // A step's equation, or the tile that a copy moves.
  subject({ lane, index }) {
    if (lane.node[index] >= 0) return this.steps.equation[lane.node[index]];
    return lane.tile[index] < 0 ? "between tiles on the device" : this.tileName(lane.tile[index]);
  }

  describe(span) {
    return `${this.title(span)}, ${formatTime(span.lane.duration[span.index])}\n${this.subject(span)}`;
  }
}

// Views change this, and draw again when it says so. That is all that links them.
class State extends EventTarget {
  colourBy = "kind";
  showCritical = true;
  selection = null;

  constructor(runs) {
    super();
    this.runs = runs;
    this.run = runs[0];
    this.longest = Math.max(1, ...runs.map((run) => run.makespan));
    this.window = { from: 0, to: this.longest };
  }

  on(topics, listener) {
    for (const topic of topics) this.addEventListener(topic, listener);
  }

  announce(topic) {
    this.dispatchEvent(new Event(topic));
  }

  colour(run, device, kind) {
    return this.colourBy === "device" ? run.devices[device].colour : run.kinds[kind];
  }

  chooseRun(run) {
    if (run === this.run) return;
    Object.assign(this, { run, selection: null });
    this.announce("run");
  }

  select(span) {
    const node = span ? span.lane.node[span.index] : -1;
    const [before, after] = node < 0 ? [[], []] : [this.run.steps.before[node], this.run.after(node)];
    this.selection = span && { ...span, node, before, after };
    this.announce("selection");
  }

  selectStep(node) {
    this.select(this.run.spanOf(node));
  }

  // The selected step and its dependencies as [node, role], in the order to draw them.
  marks() {
    if (!this.selection || this.selection.node < 0) return [];
    const { node, before, after } = this.selection;
    return [...before.map((other) => [other, "before"]), ...after.map((other) => [other, "after"]), [node, "selected"]];
  }

  setWindow(from, length) {
    const start = clamp(from, 0, this.longest - length);
    this.window = { from: start, to: start + length };
    this.announce("window");
  }

  // The moment that lies `anchor` of the way across the window stays where it is.
  zoom(factor, anchor) {
    const { from, to } = this.window;
    const length = Math.min(this.longest, Math.max(1000, (to - from) / factor));
    this.setWindow(from + anchor * (to - from - length), length);
  }
}

const markColour = (role) => (role === "selected" ? theme.ink : theme[role]);
