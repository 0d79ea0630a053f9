//! The JSON-RPC methods: each call is authorized, carried out by the service and answered.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::Semaphore;
use zeroshot_protocol::api::{self, CloseReason, Closed, HasCursor, Method, Subscription};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::keys::Scope;

use super::jsonrpc::{Call, Subscriber, notification};
use crate::auth::Caller;
use crate::service::{Events, Handler, Service, SubscriptionStream};

/// The most calls of one read-only method that build their answers at once, on all sockets. Such
/// an answer can be far larger than its request. Each method has its own limit, so that a slow one
/// delays no other.
const MAX_CONCURRENT_READS: usize = 4;

/// Limits how many batches of events are being built at once, for the same reason.
static EVENT_READS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_READS);

type Callback = Box<dyn Fn(Caller, IpAddr, Call) -> BoxFuture<'static, ()> + Send + Sync>;
pub type Methods = HashMap<&'static str, Callback>;

pub fn methods(service: &Arc<Service>) -> Methods {
    let mut registry = MethodRegistry {
        service,
        methods: Methods::new(),
    };
    registry.call(Service::initialize);
    registry.call(Service::discover);
    registry.call(Service::submit);
    registry.call(Service::upload_part);
    registry.call(Service::list);
    registry.call(Service::search);
    registry.call(Service::status);
    registry.call(Service::inspect);
    registry.call(Service::usage);
    registry.call(Service::history);
    registry.call(Service::outline);
    registry.call(Service::process);
    registry.call(Service::report);
    registry.call(Service::moment);
    registry.call(Service::execution);
    registry.call(Service::resolve_source);
    registry.call(Service::check_profile);
    registry.call(Service::list_templates);
    registry.call(Service::diff);
    registry.call(Service::resolve_task);
    registry.subscription(Service::watch);
    registry.subscription(Service::logs);
    registry.subscription(Service::attach);
    registry.call(Service::force);
    registry.call(Service::checkpoints);
    registry.call(Service::run_connections);
    registry.call(Service::resume);
    registry.call(Service::continue_run);
    registry.call(Service::deliver);
    registry.call(Service::steer);
    registry.call(Service::inbox);
    registry.call(Service::approve);
    registry.call(Service::reject);
    registry.call(Service::discard);
    registry.call(Service::receipt);
    registry.call(Service::receipt_key);
    registry.call(Service::set_connection);
    registry.call(Service::list_connections);
    registry.call(Service::delete_connection);
    registry.call(Service::set_profile);
    registry.call(Service::list_profiles);
    registry.call(Service::show_profile);
    registry.call(Service::delete_profile);
    registry.call(Service::set_default_profile);
    registry.call(Service::run_profile);
    registry.call(Service::submit_plan);
    registry.call(Service::plan_status);
    registry.call(Service::list_plans);
    registry.call(Service::force_plan);
    registry.call(Service::set_trigger);
    registry.call(Service::list_triggers);
    registry.call(Service::show_trigger);
    registry.call(Service::fire_trigger);
    registry.call(Service::pause_trigger);
    registry.call(Service::resume_trigger);
    registry.call(Service::remove_trigger);
    registry.call(Service::set_receiver);
    registry.call(Service::list_receivers);
    registry.call(Service::test_receiver);
    registry.call(Service::remove_receiver);
    registry.call(Service::list_cache);
    registry.call(Service::clear_cache);
    registry.call(Service::current_key);
    registry.call(Service::create_key);
    registry.call(Service::list_keys);
    registry.call(Service::revoke_key);
    registry.call(Service::rotate_key);
    registry.call(Service::set_team);
    registry.call(Service::list_teams);
    registry.call(Service::list_audit);
    registry.methods
}

struct MethodRegistry<'a> {
    service: &'a Arc<Service>,
    methods: Methods,
}

impl MethodRegistry<'_> {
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
        Answer: Future<Output = Result<SubscriptionStream<S>, Error>> + Send + 'static,
    {
        self.register(
            handler,
            |call, SubscriptionStream { id, result, events }| async move {
                let subscriber = call.subscribe(id.clone(), result).await;
                Some(
                    async move { subscriber.run(send_events(&subscriber, id, events)).await }
                        .boxed(),
                )
            },
        );
    }

    /// Registers a method. `respond` sends the result, and for a subscription returns the future
    /// that sends the events.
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
        let callback = move |caller: Caller, address: IpAddr, mut call: Call| {
            let service = service.clone();
            let running = running.clone();
            async move {
                let permit = running.acquire().await;
                if is_read_only && call.is_abandoned() {
                    return;
                }
                let handled = async {
                    caller.quota().count_request()?;
                    let authorized = caller.authorize::<M>()?;
                    handler(service.clone(), authorized, call.take_params()?).await
                };
                let events = match handled.await {
                    Ok(result) => respond(call, result).await,
                    Err(error) => {
                        service.record_refusal(Some(&caller), address, M::NAME, &error);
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
