// Usage: node octokit.js <base URL>
// Lists a repository's issues, and prints their numbers or the error as JSON.
import { Octokit } from "@octokit/rest";

const baseUrl = process.argv[2];
if (!baseUrl?.startsWith("http://127.0.0.1:")) {
  throw new Error("the base URL must be on loopback");
}
const octokit = new Octokit({ baseUrl, auth: "test-token" });

try {
  const issues = await octokit.paginate(octokit.rest.issues.listForRepo, { owner: "acme", repo: "shop" });
  console.log(JSON.stringify({ numbers: issues.map((issue) => issue.number) }));
} catch (error) {
  console.log(JSON.stringify({ status: error.status, message: error.message }));
}
