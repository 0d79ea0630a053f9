//! Serves the Unix socket that is one container's only way out.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use hyper::StatusCode;
use tokio::net::UnixListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::dialer::{Dialer, Stream};
use crate::egress::{EgressProxy, EgressRules};
use crate::http::{self, Handler, Request, Response};
use crate::model::ModelProxy;

/// Dropping this closes the socket, with all its connections.
pub struct JobProxy {
    _closer: DropGuard,
}

struct Services {
    egress: EgressProxy,
    model: Option<Arc<ModelProxy>>,
}

impl JobProxy {
    /// Starts to serve. Only an agent's container has a `model`.
    pub fn start(
        listener: UnixListener,
        dialer: Arc<Dialer>,
        rules: Arc<dyn EgressRules>,
        model: Option<Arc<ModelProxy>>,
    ) -> Self {
        let closed = CancellationToken::new();
        let egress = EgressProxy::new(dialer, rules, closed.clone());
        let accepted = stream::poll_fn(move |context| {
            let polled = listener.poll_accept(context);
            polled
                .map_ok(|(client, _)| Box::new(client) as Stream)
                .map(Some)
        });
        let services = Arc::new(Services { egress, model });
        http::spawn_server(accepted.boxed(), services, closed.clone());
        Self {
            _closer: closed.drop_guard(),
        }
    }
}

#[async_trait]
impl Handler for Services {
    /// A client of the egress proxy names a host in its request line, and one of the model proxy
    /// only a path.
    async fn answer(&self, request: Request) -> Response {
        match &self.model {
            _ if request.uri().host().is_some() => self.egress.answer(request).await,
            Some(model) => model.clone().answer(request).await,
            None => http::text_response(
                StatusCode::FORBIDDEN,
                "Only an agent's own container can call its model.",
            ),
        }
    }
}
