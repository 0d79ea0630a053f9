//! The JSON-RPC methods: each call is authorized, carried out by the service and answered.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;
use zeroshot_protocol::api::{self, CloseReason, Closed, HasCursor, Method, Subscription};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::Scope;

use super::jsonrpc::message::parse_params;
use super::jsonrpc::{Call, Subscriber, notification};
use crate::auth::Caller;
use crate::service::{Events, Handler, Service, SubscriptionStream};

/// The most calls of one read-only method that build their answers at once, on all sockets. Such
/// an answer can be far larger than its request. Each method has its own limit, so that a slow one
/// delays no other.
const MAX_CONCURRENT_READS: usize = 4;

/// Limits how many batches of events are being built at once, for the same reason.
static EVENT_READS: Semaphore = Semaphore::const_new(MAX_CONCURRENT_READS);

pub type Methods = HashMap<&'static str, Callbacks>;
type Callback<Request, Reply> =
    Box<dyn Fn(Caller, IpAddr, Request) -> BoxFuture<'static, Reply> + Send + Sync>;
type Params = Option<Box<RawValue>>;

/// The two ways to call one method.
pub struct Callbacks {
    pub on_socket: Callback<Call, ()>,
    pub over_http: Callback<Params, Result<Box<RawValue>, Error>>,
}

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
    registry.call(Service::current_user);
    registry.call(Service::list_users);
    registry.call(Service::remove_user);
    registry.call(Service::allow_user);
    registry.call(Service::set_group_rule);
    registry.call(Service::list_group_rules);
    registry.call(Service::remove_group_rule);
    registry.call(Service::set_trust_rule);
    registry.call(Service::list_trust_rules);
    registry.call(Service::remove_trust_rule);
    registry.call(Service::show_device);
    registry.call(Service::decide_device);
    registry.call(Service::create_team);
    registry.call(Service::set_team);
    registry.call(Service::list_teams);
    registry.call(Service::list_servers);
    registry.call(Service::spend);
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
        let method = Arc::new(Invoker::new(self.service, handler));
        let on_socket = method.clone().on_socket(|call, result| async move {
            call.answer(Ok(result)).await;
            None
        });
        let over_http = move |caller: Caller, address, params| {
            let method = method.clone();
            async move {
                let _permit = method.running.acquire().await;
                let result = method
                    .invoke(&caller, address, || parse_params(params))
                    .await?;
                Ok(to_raw_value(&result).expect("a result can be written as JSON"))
            }
            .boxed()
        };
        self.insert(M::NAME, on_socket, Box::new(over_http));
    }

    fn subscription<S: Subscription, Answer>(&mut self, handler: Handler<S, Answer>)
    where
        Answer: Future<Output = Result<SubscriptionStream<S>, Error>> + Send + 'static,
    {
        let method = Arc::new(Invoker::new(self.service, handler));
        let on_socket = method.on_socket(
            |call, SubscriptionStream { id, result, events }| async move {
                let subscriber = call.subscribe(id.clone(), result).await;
                Some(
                    async move { subscriber.run(send_events(&subscriber, id, events)).await }
                        .boxed(),
                )
            },
        );
        let over_http = |_, _, _| {
            let message = "a subscription needs the WebSocket; over HTTP, `GET /runs/RUN_ID/watch` and \
                           `GET /runs/RUN_ID/logs` stream a run";
            std::future::ready(Err(Error::new(Code::RequestInvalid, message))).boxed()
        };
        self.insert(S::NAME, on_socket, Box::new(over_http));
    }

    fn insert(
        &mut self,
        name: &'static str,
        on_socket: Callback<Call, ()>,
        over_http: Callback<Params, Result<Box<RawValue>, Error>>,
    ) {
        let earlier = self.methods.insert(
            name,
            Callbacks {
                on_socket,
                over_http,
            },
        );
        assert!(earlier.is_none(), "{name} is registered twice");
    }
}

/// Carries out the calls of one method, whichever way they come.
struct Invoker<M: Method, Answer> {
    service: Arc<Service>,
    handler: Handler<M, Answer>,
    running: Semaphore,
}

impl<M: Method, T: Send + 'static, Answer> Invoker<M, Answer>
where
    Answer: Future<Output = Result<T, Error>> + Send + 'static,
{
    const IS_READ_ONLY: bool = matches!(M::SCOPE, None | Some(Scope::RunsRead));

    fn new(service: &Arc<Service>, handler: Handler<M, Answer>) -> Self {
        let limit = if Self::IS_READ_ONLY {
            MAX_CONCURRENT_READS
        } else {
            Semaphore::MAX_PERMITS
        };
        Self {
            service: service.clone(),
            handler,
            running: Semaphore::new(limit),
        }
    }

    /// The params are parsed only for a caller who may use the method.
    async fn invoke(
        &self,
        caller: &Caller,
        address: IpAddr,
        params: impl FnOnce() -> Result<M::Params, Error>,
    ) -> Result<T, Error> {
        let handled = async {
            caller.quota().count_request()?;
            let authorized = caller.authorize::<M>()?;
            (self.handler)(self.service.clone(), authorized, params()?)
                .boxed()
                .await
        };
        let record = |error: &Error| {
            self.service
                .record_refusal(Some(caller), address, M::NAME, error)
        };
        handled.await.inspect_err(record)
    }

    /// `respond` sends the result, and for a subscription returns the future that sends the events.
    fn on_socket<Responded>(
        self: Arc<Self>,
        respond: fn(Call, T) -> Responded,
    ) -> Callback<Call, ()>
    where
        Responded: Future<Output = Option<BoxFuture<'static, ()>>> + Send + 'static,
    {
        Box::new(move |caller, address, mut call| {
            let method = self.clone();
            async move {
                let permit = method.running.acquire().await;
                if Self::IS_READ_ONLY && call.is_abandoned() {
                    return;
                }
                let events = match method.invoke(&caller, address, || call.take_params()).await {
                    Ok(result) => respond(call, result).await,
                    Err(error) => return call.answer(Err::<(), _>(error)).await,
                };
                drop(permit);
                if let Some(events) = events {
                    events.await;
                }
            }
            .boxed()
        })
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
