// Which view answers which address. The server sends the page at the same addresses.
import { route } from "./lib/router.js";
import { compare } from "./views/compare.js";
import { history } from "./views/history.js";
import { job } from "./views/job.js";
import { jobs } from "./views/jobs.js";
import { kernel } from "./views/kernel.js";
import { kernels } from "./views/kernels.js";
import { newJob } from "./views/new-job.js";
import { operators } from "./views/operators.js";
import { workers } from "./views/workers.js";

route([
  { path: /^\/(?:jobs)?$/, view: jobs, section: "/" },
  { path: /^\/jobs\/([^/]+)$/, view: job, section: "/" },
  { path: /^\/kernels$/, view: kernels, section: "/kernels" },
  { path: /^\/kernels\/([^/]+)$/, view: kernel, section: "/kernels" },
  { path: /^\/history$/, view: operators, section: "/history" },
  { path: /^\/history\/([^/]+)$/, view: history, section: "/history" },
  { path: /^\/compare$/, view: compare, section: "/compare" },
  { path: /^\/new$/, view: newJob },
  { path: /^\/workers$/, view: workers, section: "/workers" },
]);
