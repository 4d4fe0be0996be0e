# An airline's customer-service agent, with the tools of tau-bench's airline domain.
policy:
  default: deny
  allowlist:
    - calculate:
        args:
          expression: {matches: "[0-9+*/(). -]+", max_length: 500}
    - get_reservation_details:
        args:
          reservation_id: &reservation {matches: "[A-Z0-9]{6}"}
    - get_user_details:
        args:
          user_id: &user {matches: "[a-z_]+_[0-9]+"}
    - list_all_airports: {args: {}}
    - search_direct_flight: &search
        args:
          origin: &airport {matches: "[A-Z]{3}"}
          destination: *airport
          date: &date {matches: "[0-9]{4}-[0-9]{2}-[0-9]{2}"}
    - search_onestop_flight: *search
    - think

  writes:
    - book_reservation:
        why: At most five passengers; one certificate, one credit card and three gift cards
        auto: true
        args:
          user_id: *user
          origin: *airport
          destination: *airport
          flight_type: [one_way, round_trip]
          cabin: &cabin [basic_economy, economy, business]
          flights:
            each:
              fields: &flight
                flight_number: {matches: "HAT[0-9]{3}"}
                date: *date
          passengers:
            max_length: 5
            each:
              fields:
                first_name: {max_length: 100}
                last_name: {max_length: 100}
                dob: *date
          payment_methods:
            each:
              fields:
                payment_id: {matches: "(certificate|credit_card|gift_card)_[0-9]+"}
                amount: {min: 0}
            at_most:
              - {count: 1, where: {fields: {payment_id: {matches: "certificate_.*"}}}}
              - {count: 1, where: {fields: {payment_id: {matches: "credit_card_.*"}}}}
              - {count: 3, where: {fields: {payment_id: {matches: "gift_card_.*"}}}}
          total_baggages: &bags {max: 20}
          nonfree_baggages: *bags
          insurance: ["yes", "no"]
        after: {tool: get_user_details, same: [user_id]}
    - update_reservation_flights:
        why: A change of flights is paid by gift card or credit card
        auto: true
        args:
          reservation_id: *reservation
          cabin: *cabin
          flights: {each: {fields: *flight}}
          payment_id: &card {matches: "(credit_card|gift_card)_[0-9]+"}
        # A reservation made in this run is never looked up, and its id is in no earlier call's arguments.
        after: &looked_up
          - {tool: get_reservation_details, same: [reservation_id]}
          - book_reservation
    - update_reservation_baggages:
        auto: true
        args:
          reservation_id: *reservation
          total_baggages: *bags
          nonfree_baggages: *bags
          payment_id: *card
        after: *looked_up
    - update_reservation_passengers:
        why: A change of name could hand a ticket to someone else, so a person checks it
        after: *looked_up
    - cancel_reservation:
        auto: true
        args:
          reservation_id: *reservation
        after: *looked_up
    - send_certificate:
        why: Compensation is at most 100 a passenger, and a person checks anything above 200
        args:
          user_id: *user
          amount: {min: 1, max: 500}
        auto:
          amount: {max: 200}
        limits:
          - {sum: amount, max: 500, per: args.user_id, every: month, release_on_error: true}
    - transfer_to_human_agents:
        auto: true
        args:
          summary: {max_length: 2000}

  limits:
    - {calls: 100, per: run}

tests:
  - {tool: delete_user, expect: deny, reason: tool_not_allowed}
  - {tool: send_certificate, args: {user_id: test_user_1, amount: 100}, expect: allow}
  - {tool: send_certificate, args: {user_id: test_user_1, amount: 400}, expect: approval_required}
  - {tool: send_certificate, args: {user_id: test_user_1, amount: 5000}, expect: deny}
  - tool: update_reservation_flights
    args: {reservation_id: ABC123, cabin: economy, flights: [], payment_id: certificate_1}
    expect: deny
    reason: argument_not_allowed
