// All of the page's tests. They share one process, so that the browser starts only once.

import "./branches.js";
import "./cases.js";
import "./entities.js";
import "./explanations.js";
import "./frame.js";
import "./overview.js";
import "./runs.js";
import "./server.js";
import "./sql.js";
import "./views.js";
