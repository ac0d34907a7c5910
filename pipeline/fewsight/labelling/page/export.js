// What she leaves with.

import { byId, make } from "./dom.js";
import { precision } from "./quality.js";
import { call, request, session } from "./session.js";

const status = byId("exported");

byId("finish").onclick = () => {
  byId("model-path").textContent = session.state.model;
  status.textContent = "";
  byId("export-dialog").showModal();
};

function offer(id, work) {
  byId(id).onclick = async () => {
    byId(id).disabled = true;
    status.textContent = "Working…";
    status.textContent = await work().catch((error) => error.message);
    byId(id).disabled = false;
  };
}

async function download(address, name) {
  const href = URL.createObjectURL(await (await request(address)).blob());
  make("a", { href, download: name }).click();
  return `Downloaded ${name}.`;
}

const modelName = () => session.state.model.split("/").pop();

offer("get-model", () => download("model", modelName()));
offer("get-table", () => download(`table?precision=${precision()}`, modelName().replace(/(\.[^.]*)?$/, "-labels.csv")));
offer("get-folders", async () => `The copies are in ${await call("sort", { precision: precision() })}`);
