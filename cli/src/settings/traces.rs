//! The flags that make a server export traces.

use anyhow::ensure;
use url::Url;
use zeroshot_server::OtlpConfig;

#[derive(clap::Args)]
#[command(next_help_heading = "Traces")]
pub struct TraceArgs {
    /// Send each finished run's trace to this OTLP/HTTP collector, such as http://localhost:4318
    #[arg(long, value_name = "URL", value_parser = parse_endpoint)]
    otlp_endpoint: Option<Url>,
    /// Headers to send to the collector, such as its API key
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',')]
    otlp_header: Vec<String>,
}

impl TraceArgs {
    pub fn into_config(self) -> anyhow::Result<Option<OtlpConfig>> {
        self.otlp_endpoint
            .map(|endpoint| OtlpConfig::new(endpoint, &self.otlp_header))
            .transpose()
    }
}

fn parse_endpoint(text: &str) -> anyhow::Result<Url> {
    let url: Url = text.parse()?;
    ensure!(
        matches!(url.scheme(), "http" | "https"),
        "it must start with http:// or https://"
    );
    Ok(url)
}
