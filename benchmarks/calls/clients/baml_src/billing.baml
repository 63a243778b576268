generator python {
  output_type "python/pydantic"
  output_dir "../"
  version "0.226.3"
}

client<llm> Loopback {
  provider "openai-generic"
  options {
    base_url env.BENCHMARK_URL
    api_key env.BENCHMARK_KEY
    model env.BENCHMARK_MODEL
  }
}

class Line {
  description string
  quantity int
  price float
}

class Invoice {
  number string
  vendor string
  total float
  paid bool
  lines Line[]
}

function Write(system: string, question: string) -> string {
  client Loopback
  prompt #"
    {{ _.role("system") }} {{ system }}
    {{ _.role("user") }} {{ question }}
  "#
}

function Extract(system: string, question: string) -> Invoice {
  client Loopback
  prompt #"
    {{ _.role("system") }} {{ system }} {{ ctx.output_format }}
    {{ _.role("user") }} {{ question }}
  "#
}
