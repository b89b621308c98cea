// Runs Ruflo's federation plugin on loopback, joins a harnessd bridge, and prints what happens as JSON lines.
// usage: node ruflo_node.mjs PLUGIN_JS MANIFEST_FILE PORT
import { existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";

const [pluginPath, manifestPath, port] = process.argv.slice(2);
const { AgentFederationPlugin } = await import(pathToFileURL(pluginPath).href);
const endpoint = `ws://127.0.0.1:${port}`;
/** @type {{nodeId: string, endpoint: string}} */
const bridge = JSON.parse(readFileSync(manifestPath, "utf8"));
/** @type {Map<string, any>} */
const services = new Map();

/** @param {object} line */
const print = (line) => console.log(JSON.stringify(line));

/**
 * Ruflo emits an inbound event only for a frame that it has verified.
 * @param {string} name
 * @param {{message?: object}} event
 */
function emit(name, event) {
  if (name.startsWith("federation:inbound:")) print({ accepted: event.message });
}

/** @typedef {{name: string, handler(input: object): Promise<unknown>}} Tool */

const plugin = new AgentFederationPlugin();
await plugin.initialize({
  config: { nodeId: "real", endpoint, host: "127.0.0.1", port: Number(port) },
  logger: { debug() {}, info() {}, warn: console.error, error: console.error },
  eventBus: { emit },
  services: { register: services.set.bind(services) },
});

/**
 * @param {string} name
 * @param {object} input
 */
const call = (name, input) =>
  plugin.registerMCPTools().find((/** @type {Tool} */ tool) => tool.name === name).handler(input);

await call("federation_init", { endpoint });
await call("federation_join", { endpoint: bridge.endpoint, manifest: bridge });
print({ manifest: services.get("federation:discovery").getLocalManifest() });

// The test makes this file once the bridge has joined us.
while (!existsSync("joined")) await sleep(20);
print({ sent: await call("federation_send", { targetNodeId: bridge.nodeId, messageType: "heartbeat", payload: { n: 1 } }) });
