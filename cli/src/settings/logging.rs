//! The flags for the server's own log, which goes to stderr.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[command(next_help_heading = "Logging")]
pub struct LoggingArgs {
    /// The log level: `error`, `warn`, `info` or `debug`
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: LevelFilter,
    /// Write lines of text, or one JSON object per line
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl LoggingArgs {
    /// Installs the logger for the whole process.
    pub fn init(&self) {
        // Libraries log only errors, because their lower levels quote requests with their secrets.
        let library_level = self.log.min(LevelFilter::ERROR);
        let filter = Targets::new()
            .with_default(library_level)
            .with_target("zeroshot", self.log);
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        let layer = layer.with_ansi(false).with_target(false);
        let layer = match self.log_format {
            LogFormat::Text => layer.boxed(),
            LogFormat::Json => layer
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };
        tracing_subscriber::registry()
            .with(filter)
            .with(layer)
            .init();
    }
}
