// Usage: node limiter.js <header style> <calls per window> <window in ms>
// Serves express-rate-limit on a free loopback port, and prints its URL.
// GET /windows is not limited, and tells what each window served and refused.
import express from "express";
import { rateLimit } from "express-rate-limit";

const [style, limit, windowMs] = process.argv.slice(2);
const windows = [];

function count(request, outcome) {
  const end = request.rateLimit.resetTime.toISOString();
  if (windows.at(-1)?.end !== end) {
    windows.push({ end, served: 0, refused: 0 });
  }
  windows.at(-1)[outcome]++;
}

const app = express();
app.get("/windows", (_, response) => response.json(windows));
app.use(
  rateLimit({
    limit: Number(limit),
    windowMs: Number(windowMs),
    standardHeaders: style === "legacy" ? false : style,
    legacyHeaders: style === "legacy",
    handler(request, response) {
      count(request, "refused");
      response.sendStatus(429);
    },
  }),
);
app.use((request, response) => {
  count(request, "served");
  response.sendStatus(200);
});

const server = app.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
