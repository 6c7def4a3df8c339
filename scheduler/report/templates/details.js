// What is known of the selected step or copy.

const DETAILS = { tileSide: 72, tileRoom: 88, mostLinks: 12 };

class DetailsView {
  constructor(state) {
    this.state = state;
    const input = byId("step");
    input.onchange = () => input.value && input.reportValidity() && state.selectStep(input.valueAsNumber);
    state.on(["run", "selection"], () => this.draw());
    this.draw();
  }

  draw() {
    const { run, selection } = this.state;
    Object.assign(byId("step"), {
      max: run.count - 1,
      disabled: !run.count,
      value: selection?.node >= 0 ? selection.node : "",
    });
    const hint = run.count
      ? "Click a step in any view to see its equation, tiles and dependencies."
      : "There are no steps.";
    byId("details").replaceChildren(...(selection ? this.describe(selection) : [html("p", { class: "note" }, hint)]));
  }

  describe(selection) {
    const { run } = this.state;
    const { lane, index, node } = selection;
    const { label, colour } = run.devices[lane.device];
    const facts = [`${formatTime(lane.duration[index])} from ${formatTime(lane.start[index])}`];
    if (lane.bytes[index]) facts.push(formatBytes(lane.bytes[index]));
    if (run.steps.flops[node]) facts.push(withUnit(run.steps.flops[node], FLOP_UNITS));
    const [reads, writes] = node < 0 ? [[lane.tile[index]], -1] : [run.steps.reads[node], run.steps.writes[node]];
    const terms = run.subject(selection).split(/(?<=\]\S* )/); // lines break only between these
    return [
      html("h3", {}, run.title(selection), run.isCritical.has(node) ? ", on the critical path" : ""),
      html("p", {}, swatch(colour), `${label}, queue ${lane.queue}`),
      html("p", { class: "note" }, facts.join(" · ")),
      html("code", { class: "equation" }, ...terms.map((term) => html("span", {}, term))),
      html("div", { class: "tiles" }, ...this.matrices(reads, writes)),
      this.links("before", "Waits for", selection.before),
      this.links("after", "Needed by", selection.after),
    ];
  }

  // Each matrix that it touches, with those tiles filled in.
  matrices(reads, writes) {
    const { run } = this.state;
    const numbers = [...reads, writes].filter((number) => number >= 0);
    return [...new Set(numbers.map((number) => run.tiles[number].matrix))].map((matrix) => {
      const own = numbers.filter((number) => run.tiles[number].matrix === matrix);
      if (!run.matrices[matrix]) return ""; // another job's matrix, moved out of the way
      const canvas = html("canvas");
      const picture = new MatrixPicture(canvas, run.matrices[matrix], DETAILS.tileRoom, DETAILS.tileSide);
      for (const number of own) {
        paint(picture.pen, number === writes ? theme.ink : theme.accent, ...picture.rectangle(run.tiles[number], 3));
      }
      const role = own.includes(writes) ? "writes " : writes < 0 ? "" : "reads ";
      return html("figure", {}, canvas, html("figcaption", {}, role + matrix));
    });
  }

  links(role, heading, nodes) {
    if (!nodes.length) return "";
    const shown = nodes.toSorted((a, b) => a - b).slice(0, DETAILS.mostLinks);
    const button = (node) => Object.assign(html("button", {}, node), { onclick: () => this.state.selectStep(node) });
    const rest = nodes.length > shown.length ? ` and ${formatCount(nodes.length - shown.length)} more` : "";
    return html("p", { class: `links ${role}` }, heading, ...shown.map(button), rest);
  }
}
