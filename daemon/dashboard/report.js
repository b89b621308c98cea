// The call behind `harnessctl report`, for every repository.

import { call } from "./api.js";
import { now } from "./connection.js";

/** @import { Window } from "./paging.js" */

const DAY_MS = 86_400_000;

/** @param {Window} window */
export const readReport = (window) => call("/v1/work/report", { repo: null, since: new Date(now() - DAY_MS).toISOString(), window });
