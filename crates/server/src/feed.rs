//! Turns subscriptions into streams. A page is read only when the one before has been taken, so a
//! subscriber that stalls costs one page, and what it has read ahead within the readers' budget.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use reprise_engine::{Feed, FeedRequest, Membership, Page, Scope, Start};
use reprise_model::consumer::Topic;
use reprise_model::proto::{SubscribeRequest, subscribe_request};
use reprise_model::{Error, EventFilter, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::access::Grant;
use crate::jobs::{Job, Work};
use crate::service::{Items, Service, shutting_down};
use crate::threads::blocking;

/// Nothing wakes a subscriber for the commits of other processes, or for redeliveries that fall
/// due, so it also polls.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

struct Subscriber {
    feed: Option<Feed>,
    news: watch::Receiver<()>,
    stopping: CancellationToken,
    follows: bool,
    job: Job,
}

impl Service {
    /// Starts a subscription. Unless it `follows`, its stream ends when it has caught up.
    pub async fn subscribe(
        &self,
        grant: Grant,
        request: SubscribeRequest,
        follows: bool,
    ) -> Result<Items<Page>> {
        grant.require(Scope::Read)?;
        let request = FeedRequest { holder: self.access.holder(grant), ..feed_request(request)? };
        let job = self.admit(grant, Work::Subscription).await?;
        let feed = Some(self.call_for(grant, |engine| Feed::new(engine, request)).await?);
        let subscriber = Subscriber {
            feed,
            news: self.engine.news(),
            stopping: self.stopping.clone(),
            follows,
            job,
        };
        let pages = stream::try_unfold(subscriber, |mut subscriber| async move {
            subscriber.job.running().set_waiting_for_client(false);
            subscriber.job.running().check()?;
            let pages = subscriber.next().await?;
            subscriber.job.running().set_waiting_for_client(true);
            Ok::<_, Error>(pages.map(|pages| (stream::iter(pages).map(Ok), subscriber)))
        });
        Ok(pages.try_flatten().boxed())
    }
}

impl Subscriber {
    async fn next(&mut self) -> Result<Option<Vec<Page>>> {
        while !self.stopping.is_cancelled()
            && let Some(mut feed) = self.feed.take()
        {
            self.news.mark_unchanged();
            let (pages, feed) = blocking(move || Ok((feed.poll()?, feed))).await?;
            self.feed = Some(feed);
            if !pages.is_empty() || !self.follows {
                return Ok(Some(pages).filter(|pages| !pages.is_empty()));
            }
            let _ = tokio::time::timeout(POLL_INTERVAL, self.news.changed()).await;
        }
        Err(shutting_down())
    }
}

/// The feed is dropped on a thread that may block, since leaving a group may have to wait for the
/// store's writer.
impl Drop for Subscriber {
    fn drop(&mut self) {
        if let (Some(feed), Ok(runtime)) = (self.feed.take(), tokio::runtime::Handle::try_current())
        {
            runtime.spawn_blocking(|| drop(feed));
        }
    }
}

fn feed_request(request: SubscribeRequest) -> Result<FeedRequest> {
    let membership = membership(&request);
    if request.consumer.is_empty() && membership != Membership::new(String::new()) {
        return Err(Error::invalid("sharing, time-outs and parking need a consumer's name"));
    }
    let mut filter = EventFilter::default();
    filter.entity_types = request.entity_types;
    filter.entity_ids = request.entity_ids;
    filter.event_types = request.event_types;
    let topic = match (request.view.is_empty(), filter == EventFilter::default()) {
        (true, _) => Topic::Events(filter),
        (false, true) => Topic::Changelog(request.view),
        (false, false) => {
            return Err(Error::invalid(
                "filters are for events. To filter a view, make another view of it",
            ));
        }
    };
    let start = match request.start {
        Some(subscribe_request::Start::After(after)) => Start::After(after),
        Some(subscribe_request::Start::Cursor(cursor)) => Start::Cursor(cursor),
        Some(subscribe_request::Start::FromNow(true)) => Start::Now,
        Some(subscribe_request::Start::FromNow(false)) | None => Start::After(0),
    };
    Ok(FeedRequest {
        start,
        topic,
        consumer: Some(membership).filter(|membership| !membership.name.is_empty()),
        holder: None,
    })
}

fn membership(request: &SubscribeRequest) -> Membership {
    let usual = Membership::new(request.consumer.clone());
    let given = |number: u32| (number > 0).then_some(number);
    Membership {
        is_shared: request.shared,
        max_in_flight: given(request.max_in_flight)
            .map_or(usual.max_in_flight, |count| count as usize),
        ack_timeout: given(request.ack_timeout_millis)
            .map_or(usual.ack_timeout, |millis| Duration::from_millis(millis.into())),
        max_failures: given(request.max_failures).unwrap_or(usual.max_failures),
        retries_parked: request.retry_parked,
        ..usual
    }
}
