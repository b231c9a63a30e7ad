//! Sends one change of an order, with a Protobuf payload, to the server at the given URL.

use prost::{Message, Name};
use reprise_client::proto::OrderStatusChanged;
use reprise_client::{Client, Event, Options, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "http://127.0.0.1:7420".to_owned());
    let mut options = Options::default();
    options.token = std::env::var("REPRISE_TOKEN").ok();
    let producer = Client::new(&url, options)?.producer();

    let change = OrderStatusChanged {
        order_id: "ORD-2024-001".to_owned(),
        old_status: "PENDING".to_owned(),
        new_status: "PAID".to_owned(),
        changed_at_unix: 1_710_496_800,
    };
    let event = Event::new("orders", &change.order_id, "2024-03-15T10:00:00Z".parse()?)
        .with_id("ORD-2024-001-paid")
        .with_protobuf(OrderStatusChanged::type_url(), change.encode_to_vec());
    let answer = producer.send(event).await?.await?;
    println!("stored at position {}", answer.position);
    producer.close().await
}
