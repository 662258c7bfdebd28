// Calls the service through the generated TypeScript client. Copy it beside the client's index.ts.
import { connect } from "./index.js";

export async function score(url: string, key?: string) {
  const client = connect(url, key);
  const { data: model, error } = await client.GET("/model");
  if (!model) throw new Error(error.detail);
  const { features } = model.example.windows[0];
  const { name } = model.inputs[0];

  features[name] = null; // unknown
  const { data: answer } = await client.POST("/predict", { body: { windows: [{ features }] } });

  delete features[name]; // an error: every input must be present
  const { error: problem } = await client.POST("/predict", { body: { windows: [{ features }] } });

  return { score: answer?.predictions[0].risk_score, status: problem?.status, at: problem?.errors[0].pointer };
}
