// What the spot checks say about the model, in plain words.

import { button, byId, count, fill, make, percent, soft } from "./dom.js";
import { call, goTo, session, showError } from "./session.js";

const VERDICTS = { rising: "Yes, it is still improving.", level: "Hardly. It has levelled off.", unclear: "Too few checks to tell." };
const box = byId("precision");
let running = null;
let isStale = false;

export const precision = () => box.valueAsNumber / 100;
box.onchange = () => box.reportValidity() && drawQuality();

/** One request at a time, however quickly she answers. */
export function drawQuality() {
  drawAttention();
  isStale = true;
  running ??= update().catch(showError).finally(() => (running = null));
}

async function update() {
  while (isStale && box.value && box.checkValidity()) {
    isStale = false;
    const wanted = `${box.valueAsNumber}%`;
    const quality = await call("quality", { precision: precision() });
    drawAccuracy(quality);
    drawTrend(quality);
    drawAccepted(quality, wanted);
  }
}

const checkNow = () => button(".link", () => goTo("check"), "Do spot checks");
const figure = (share, text) => make("p", {}, make("span.figure", {}, percent(share)), ` ${text}`);

function bar(from, to, mark) {
  const [range, point] = [make("span.range", {}), mark !== undefined && make("span.point", {})];
  Object.assign(range.style, { left: percent(from), width: percent(to - from) });
  if (point) point.style.left = percent(mark);
  return make("div.meter", {}, range, point);
}

function drawAccuracy({ accuracy, checks, skippedChecks, checksToEstimate }) {
  if (!accuracy) {
    const needed = count(checksToEstimate, "more spot check");
    return fill(byId("accuracy"), soft(`A first estimate takes two classes and ${needed}. They are mixed into your work.`), checkNow());
  }
  const { share, low, high } = accuracy;
  const skipped = skippedChecks ? ` The range allows for ${skippedChecks} that you skipped.` : "";
  fill(byId("accuracy"), figure(share, "right"), bar(low, high, share),
    soft(`Very likely between ${Math.floor(100 * low)}% and ${Math.ceil(100 * high)}%, going by ${count(checks, "spot check")}.${skipped}`));
}

function drawTrend({ trend }) {
  if (!trend) return fill(byId("trend"), soft("The spot checks will show that too."));
  fill(byId("trend"), make("p.verdict", {}, VERDICTS[trend.verdict]),
    soft(`With your first ${trend.earlier_labels} labels, it got ${percent(trend.earlier_accuracy)} of the same checks right.`));
}

function drawAccepted({ promised, acceptedShare, moreChecks }, wanted) {
  if (promised) {
    return fill(byId("accepted"), figure(acceptedShare, "of the rest"), bar(0, acceptedShare),
      soft(`can be accepted unchecked. At least ${wanted} of those labels are very likely right. The export marks the others.`));
  }
  if (moreChecks === null) return fill(byId("accepted"), soft(`Nothing yet: it errs too often for ${wanted}. Label more, or ask for less.`));
  fill(byId("accepted"), soft(`Nothing yet. That claim needs about ${count(moreChecks, "more spot check")}.`), checkNow());
}

let faultsShown = 0;
const faultList = make("details", {});

function drawAttention() {
  const { doubtful, faults, faultCount } = session.state;
  if (faultCount !== faultsShown) {
    fill(faultList, make("summary", {}, `${count(faultCount, "file")} can't be read`), faults.map(soft));
    faultsShown = faultCount;
  }
  const review = () => goTo("browse", { show: "doubtful" });
  fill(byId("attention"), doubtful > 0 && button(".link", review, `${count(doubtful, "label")} may be wrong`), faultCount > 0 && faultList);
  byId("attention").hidden = !doubtful && !faultCount;
}
