// Runs oidc-provider, and the MCP SDK's server behind it, on loopback. Prints their addresses as one line of JSON.
// usage: node oauth_server.mjs NPM_PREFIX full|plain
//   full   registers clients, polls devices and revokes tokens
//   plain  does none of that, knows the client "cli", and issues tokens that are due for renewal at once
// The server has /mcp, which needs a token, and /open and /sse, which don't. For tests it also has:
//   POST /browse   a person who opens the address in the body, agrees, and is given the address that they are sent back to
//   POST /refuse   the same, but they cancel
//   POST /expire   ends every access token
//   POST /seen     the grants so far, the tokens issued, how many of those are live, and whether /open or /sse got one
import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const [prefix, kind] = process.argv.slice(2);
const require = createRequire(join(prefix, "package.json"));
const { default: Provider } = await import(pathToFileURL(require.resolve("oidc-provider")).href);
const sdk = (/** @type {string} */ module) => require(`@modelcontextprotocol/sdk/server/${module}.js`);
/** @type {typeof import("@modelcontextprotocol/sdk/dist/esm/server/mcp.js")} */
const { McpServer } = sdk("mcp");
/** @type {typeof import("@modelcontextprotocol/sdk/dist/esm/server/sse.js")} */
const { SSEServerTransport } = sdk("sse");
/** @type {typeof import("@modelcontextprotocol/sdk/dist/esm/server/streamableHttp.js")} */
const { StreamableHTTPServerTransport } = sdk("streamableHttp");

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { server, url: `http://127.0.0.1:${port}` };
}

const issuer = await listen();
const site = await listen();
const resource = `${site.url}/mcp`;
const enabled = kind === "full";
const provider = new Provider(issuer.url, {
  clients: [
    {
      client_id: "cli",
      application_type: "native",
      token_endpoint_auth_method: "none",
      grant_types: ["authorization_code", "refresh_token"],
      redirect_uris: ["http://127.0.0.1/oauth/callback"],
    },
  ],
  pkce: { required: () => true },
  ttl: { AccessToken: enabled ? 3600 : 30 },
  features: {
    registration: { enabled },
    revocation: { enabled },
    deviceFlow: { enabled },
    resourceIndicators: { enabled: true, getResourceServerInfo: () => ({ scope: "tools" }) },
  },
});
issuer.server.on("request", provider.callback());

/** @type {{grants: string[], tokens: string[], leaked: boolean}} */
const seen = { grants: [], tokens: [], leaked: false };
provider.on("grant.success", (/** @type {any} */ { oidc, body }) => {
  seen.grants.push(oidc.params.grant_type);
  seen.tokens.push(body.access_token, body.refresh_token);
});

/**
 * Submits each of the provider's forms, and stops where it would leave the provider.
 * @param {string} address
 * @param {boolean} agrees
 */
async function browse(address, agrees) {
  const cookies = new Map();
  /** @type {URLSearchParams | undefined} */
  let form;
  for (let step = 0; step < 30 && address.startsWith(`${issuer.url}/`); step++) {
    const headers = { cookie: [...cookies.values()].join("; ") };
    const answer = await fetch(address, { method: form ? "POST" : "GET", body: form, headers, redirect: "manual" });
    for (const cookie of answer.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const page = await answer.text();
    const moved = answer.headers.get("location") ?? (agrees ? null : /href="([^"]*abort)"/.exec(page)?.[1]);
    const next = moved ?? /<form[^>]* action="([^"]*)"/.exec(page)?.[1];
    if (!next) return page;
    const hidden = [...page.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)].map((field) => field.slice(1));
    form = moved ? undefined : new URLSearchParams([...hidden, ["login", "ann"], ["password", "made-up"]]);
    address = new URL(next, address).href;
  }
  return address;
}

/** @type {Map<string, any>} */
const sessions = new Map();

/** @param {any} transport */
async function connect(transport) {
  const server = new McpServer({ name: "tickets", version: "1" });
  server.registerTool("list_tickets", { description: "Lists the tickets." }, () => ({ content: [] }));
  server.registerTool("delete_ticket", { description: "Deletes a ticket." }, () => ({ content: [] }));
  await server.connect(transport);
  return transport;
}

/** @param {boolean} enableJsonResponse */
function newSession(enableJsonResponse) {
  /** @type {InstanceType<typeof StreamableHTTPServerTransport>} */
  const transport = new StreamableHTTPServerTransport({
    enableJsonResponse,
    sessionIdGenerator: () => crypto.randomUUID(),
    onsessioninitialized: (/** @type {string} */ id) => void sessions.set(id, transport),
  });
  return connect(transport);
}

/** @param {string} token */
const find = async (token) => (await provider.AccessToken.find(token)) ?? (await provider.RefreshToken.find(token));

site.server.on("request", async (request, response) => {
  const { pathname, searchParams } = new URL(request.url ?? "", site.url);
  const token = request.headers.authorization?.replace("Bearer ", "");
  seen.leaked ||= token !== undefined && pathname !== "/mcp";
  switch (pathname) {
    case "/browse":
    case "/refuse":
      return response.end(await browse(await text(request), pathname === "/browse"));
    case "/expire":
      for (const one of seen.tokens) await (await provider.AccessToken.find(one))?.destroy();
      return response.end();
    case "/seen": {
      const live = (await Promise.all(seen.tokens.map(find))).filter(Boolean).length;
      return response.end(JSON.stringify({ ...seen, live }));
    }
    case "/.well-known/oauth-protected-resource/mcp":
      return response.end(JSON.stringify({ resource, authorization_servers: [issuer.url], scopes_supported: ["tools"] }));
    case "/sse": {
      if (request.method !== "GET") break;
      const transport = new SSEServerTransport("/messages", response);
      sessions.set(transport.sessionId, transport);
      return connect(transport);
    }
    case "/messages":
      return sessions.get(searchParams.get("sessionId") ?? "").handlePostMessage(request, response);
    case "/mcp":
    case "/open": {
      if (pathname === "/mcp" && (!token || (await provider.AccessToken.find(token))?.aud !== resource)) {
        const metadata = `${site.url}/.well-known/oauth-protected-resource/mcp`;
        return response.writeHead(401, { "www-authenticate": `Bearer resource_metadata="${metadata}"` }).end();
      }
      const session = sessions.get(String(request.headers["mcp-session-id"]));
      return (session ?? (await newSession(pathname === "/open"))).handleRequest(request, response);
    }
  }
  response.writeHead(404).end();
});
console.log(JSON.stringify({ issuer: issuer.url, site: site.url }));
