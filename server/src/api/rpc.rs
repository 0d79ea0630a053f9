//! The JSON-RPC methods: each call is authorized, carried out by the service and answered.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use zeroshot_protocol::api::{self, CloseReason, Closed, HasCursor, Method, Subscription};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::keys::Scope;

use super::Handler;
use super::jsonrpc::{Call, Subscriber, notification};
use super::socket::Connection;
use crate::service::{Events, Opened, Service};

/// The most calls of one read-only method that build their answers at once, on all sockets. Such
/// an answer can be far larger than its request. Each method has its own limit, so that a slow one
/// delays no other.
const MAX_CONCURRENT_READS: usize = 4;

/// Likewise limits the batches of events that are being built.
static EVENT_READS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_READS);

type Callback = Box<dyn Fn(Arc<Connection>, Call) -> BoxFuture<'static, ()> + Send + Sync>;
pub type Methods = HashMap<&'static str, Callback>;

pub fn methods(service: &Arc<Service>) -> Methods {
    let mut table = Table {
        service,
        methods: Methods::new(),
    };
    table.call(Service::initialize);
    table.call(Service::discover);
    table.call(Service::submit);
    table.call(Service::list);
    table.call(Service::search);
    table.call(Service::status);
    table.call(Service::inspect);
    table.call(Service::usage);
    table.call(Service::history);
    table.call(Service::outline);
    table.call(Service::moment);
    table.call(Service::execution);
    table.call(Service::resolve_source);
    table.call(Service::check_profile);
    table.call(Service::list_templates);
    table.call(Service::diff);
    table.call(Service::resolve_task);
    table.subscription(Service::watch);
    table.subscription(Service::logs);
    table.subscription(Service::attach);
    table.call(Service::force);
    table.call(Service::checkpoints);
    table.call(Service::run_connections);
    table.call(Service::resume);
    table.call(Service::discard);
    table.call(Service::receipt);
    table.call(Service::receipt_key);
    table.call(Service::set_connection);
    table.call(Service::list_connections);
    table.call(Service::delete_connection);
    table.call(Service::set_profile);
    table.call(Service::list_profiles);
    table.call(Service::show_profile);
    table.call(Service::delete_profile);
    table.call(Service::set_default_profile);
    table.call(Service::run_profile);
    table.call(Service::current_key);
    table.call(Service::create_key);
    table.call(Service::list_keys);
    table.call(Service::revoke_key);
    table.call(Service::rotate_key);
    table.call(Service::set_team);
    table.call(Service::list_teams);
    table.call(Service::list_audit);
    table.methods
}

struct Table<'a> {
    service: &'a Arc<Service>,
    methods: Methods,
}

impl Table<'_> {
    fn call<M: Method, Answer>(&mut self, handler: Handler<M, Answer>)
    where
        Answer: Future<Output = Result<M::Result, Error>> + Send + 'static,
    {
        self.register(handler, |call, result| async move {
            call.answer(Ok(result)).await;
            None
        });
    }

    fn subscription<S: Subscription, Answer>(&mut self, handler: Handler<S, Answer>)
    where
        Answer: Future<Output = Result<Opened<S>, Error>> + Send + 'static,
    {
        self.register(handler, |call, Opened { id, result, events }| async move {
            let subscriber = call.subscribe(id.clone(), result).await;
            Some(async move { subscriber.run(send_events(&subscriber, id, events)).await }.boxed())
        });
    }

    /// `respond` sends the result. For a subscription, it returns the future that sends the events.
    fn register<M: Method, T: Send + 'static, Answer, Responded>(
        &mut self,
        handler: Handler<M, Answer>,
        respond: fn(Call, T) -> Responded,
    ) where
        Answer: Future<Output = Result<T, Error>> + Send + 'static,
        Responded: Future<Output = Option<BoxFuture<'static, ()>>> + Send + 'static,
    {
        let service = self.service.clone();
        let is_read_only = matches!(M::SCOPE, None | Some(Scope::RunsRead));
        let limit = if is_read_only {
            MAX_CONCURRENT_READS
        } else {
            Semaphore::MAX_PERMITS
        };
        let running = Arc::new(Semaphore::new(limit));
        let callback = move |connection: Arc<Connection>, mut call: Call| {
            let service = service.clone();
            let running = running.clone();
            async move {
                let permit = running.acquire().await;
                if is_read_only && call.is_abandoned() {
                    return;
                }
                let Connection {
                    caller, address, ..
                } = &*connection;
                let handled = async {
                    caller.quota().request()?;
                    let allowed = caller.allow::<M>()?;
                    handler(service.clone(), allowed, call.take_params()?).await
                };
                let events = match handled.await {
                    Ok(result) => respond(call, result).await,
                    Err(error) => {
                        service.note_refusal(Some(caller), *address, M::NAME, &error);
                        return call.answer(Err::<(), _>(error)).await;
                    }
                };
                drop(permit);
                if let Some(events) = events {
                    events.await;
                }
            }
            .boxed()
        };
        let earlier = self.methods.insert(M::NAME, Box::new(callback));
        assert!(earlier.is_none(), "{} is registered twice", M::NAME);
    }
}

/// Sends the events, and then the notice that there are no more. A batch is read only when the
/// socket has room for it.
async fn send_events<E: HasCursor + serde::Serialize>(
    subscriber: &Subscriber,
    subscription_id: String,
    mut events: Events<E>,
) {
    let mut last_delivered_cursor = None;
    let (slot, reason) = loop {
        events.ready().await;
        let slot = subscriber.reserve().await;
        let _permit = EVENT_READS.acquire().await;
        let batch = match events.read().await {
            Ok(Some(batch)) => batch,
            Ok(None) => break (slot, CloseReason::Done),
            Err(_) => break (slot, CloseReason::SourceUnavailable),
        };
        if let Some(last) = batch.last() {
            last_delivered_cursor = last.cursor();
            let batch = batch
                .into_iter()
                .map(|event| notification(api::EVENT, event));
            subscriber.send(slot, batch.collect()).await;
        }
    };
    let closed = Closed {
        subscription_id,
        reason,
        last_delivered_cursor,
    };
    subscriber
        .send(slot, vec![notification(api::CLOSED, closed)])
        .await;
}
