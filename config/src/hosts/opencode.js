// Written by `harnessctl setup`, which replaces this file. It has harnessd guard OpenCode's edits.
import { execFile } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

const PROGRAM = "harnessctl";
const EDIT_TOOLS = ["edit", "multiedit", "write", "apply_patch"];

export const Harness = async ({ client, directory, worktree }) => {
  const roots = new Map();
  const started = new Set();

  // A subagent has a session of its own, and acts for the conversation that began it.
  const conversationOf = async (id) => {
    if (!roots.has(id)) {
      const parent = (await client.session.get({ path: { id } })).data?.parentID;
      roots.set(id, parent ? await conversationOf(parent) : id);
    }
    return roots.get(id);
  };

  const ask = async (hook_event_name, id, fields) => {
    const session_id = await conversationOf(id);
    const agent_id = session_id === id ? undefined : id;
    const event = { host: "opencode", hook_event_name, session_id, agent_id, cwd: directory, ...fields };
    const answer = await new Promise((resolve, reject) => {
      const done = (error, output) => (error ? reject(error) : resolve(output));
      const { stdin } = execFile(PROGRAM, ["hook"], { cwd: directory, timeout: 5000 }, done);
      stdin?.on("error", () => {}).end(JSON.stringify(event));
    });
    return JSON.parse(answer || "{}").hookSpecificOutput;
  };

  // News is not worth failing a prompt or a tool call for.
  const news = async (...event) => (await ask(...event).catch(() => {}))?.additionalContext;

  const isStrict = () => {
    const project = join(worktree, ".harness/project.toml");
    return existsSync(project) && /^\s*strict\s*=\s*true/m.test(readFileSync(project, "utf8"));
  };

  return {
    "chat.message": async ({ sessionID }, { message, parts }) => {
      const isFirst = !started.has(sessionID);
      started.add(sessionID);
      const text = await news(isFirst ? "SessionStart" : "UserPromptSubmit", sessionID);
      const id = `${parts.at(-1)?.id ?? `prt_${message.id}`}h`;
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true });
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      // One MCP server serves every conversation, and OpenCode doesn't tell it which is calling.
      if (tool.startsWith("harness_")) args._conversation = await conversationOf(sessionID);
      if (!EDIT_TOOLS.includes(tool)) return;
      const answer = await ask("PreToolUse", sessionID, { tool_name: tool, tool_input: args }).catch((error) => {
        // A teammate who has no harnessctl may edit, as in the other hosts, unless the project is strict.
        if (error.code !== "ENOENT" || isStrict()) throw error;
      });
      if (answer?.permissionDecision === "deny") throw new Error(answer.permissionDecisionReason);
    },
    "tool.execute.after": async ({ tool, sessionID, args }, result) => {
      delete args?._conversation;
      const text = result && (await news("PostToolUse", sessionID, { tool_name: tool }));
      if (text && result.content) result.content.push({ type: "text", text });
      else if (text) result.output += `\n\n${text}`;
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env.HARNESS_CONVERSATION = await conversationOf(sessionID);
    },
    event: async ({ event: { type, properties } }) => {
      const hasEnded = type === "session.deleted" || (type === "session.updated" && properties.info.time.archived);
      if (hasEnded && started.delete(properties.info.id)) await news("SessionEnd", properties.info.id);
    },
  };
};
