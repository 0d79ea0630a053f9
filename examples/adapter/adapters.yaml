# Pass this file to `zeroshot target serve --adapters`. Plans can then use the agent `adapter:small`.
small:
  script: small_agent.py
  isolates: true
  reports: [tokens]
