// The client's entry point. Every path, body and answer is typed by the generated schema.ts.
import createClient, { type Client } from "openapi-fetch";

import type { components, paths } from "./schema.js";

export type Schemas = components["schemas"];

export function connect(baseUrl: string, key?: string): Client<paths> {
  return createClient<paths>({ baseUrl, headers: key ? { Authorization: `Bearer ${key}` } : {} });
}
