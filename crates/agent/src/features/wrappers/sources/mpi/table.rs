//! The functions that are wrapped, and what their arguments mean. The numbers are the places of arguments, from 0.

use super::outermost::on_unwind;
use super::roles::Amount::{Buffer, ForEach, Items, Mixed, Nothing, Own, Summed};
use super::roles::MpiRole::{Exchange, Plain, Probe, Receive, Send};
use super::roles::{MpiRole, Origin, Which};
use super::{MpiFunction, form};
use crate::features::wrappers::span::Label;
use taut_wire::wrapped::Source;
use taut_wire::wrapped::TransferMode::{Blocking, Persistent, Started};
use taut_wire::wrapped::TransferStep;

const fn creates(made: u8) -> MpiRole {
    MpiRole::Creates { made, origin: Origin::Parent }
}

const fn waits(which: Which) -> MpiRole {
    MpiRole::Complete { which, is_test: false }
}

const fn tests(which: Which) -> MpiRole {
    MpiRole::Complete { which, is_test: true }
}

const fn moves(count: u8) -> MpiRole {
    MpiRole::Moves { count, target: None }
}

const fn reaches(count: u8, target: u8) -> MpiRole {
    MpiRole::Moves { count, target: Some(target) }
}

/// Exports a function under both its names. A function that is *counted* also has a form with large counts since MPI 4.
macro_rules! function {
    (@form $form:expr, $name:expr) => {
        const _: () = {
            // SAFETY: the table gives each function its role.
            wrapper!(plain as concat!("MPI_", $name), 7, |arguments| unsafe { FUNCTION.call($form, arguments) }, on_unwind);
            wrapper!(profiling as concat!("PMPI_", $name), 7, |arguments| {
                // SAFETY: as above.
                unsafe { FUNCTION.call($form | form::PROFILING, arguments) }
            }, on_unwind);
        };
    };
    (@forms uncounted $name:expr) => {
        function!(@form 0, $name);
    };
    (@forms counted $name:expr) => {
        function!(@form 0, $name);
        function!(@form form::LARGE, concat!($name, "_c"));
    };
    ($kind:ident $name:expr, $role:expr) => {
        const _: () = {
            static FUNCTION: MpiFunction = MpiFunction { label: Label::new(Source::Mpi, symbol!("MPI_", $name)), role: $role };
            function!(@forms $kind $name);
        };
    };
}

/// A collective has a blocking, a non-blocking and a persistent function.
macro_rules! table {
    (
        $($kind:ident $($name:literal)+ => $role:expr;)*
        @collectives $($blocking:literal $started:literal => $step:ident $communicator:literal $is_rooted:literal $amount:expr;)*
    ) => {
        $($(function!($kind $name, $role);)+)*
        $(
            function!(counted $blocking, table!(@role $step Blocking $communicator $is_rooted $amount));
            function!(counted $started, table!(@role $step Started $communicator $is_rooted $amount));
            function!(counted concat!($blocking, "_init"), table!(@role $step Persistent $communicator $is_rooted $amount));
        )*
    };
    (@role $step:ident $mode:ident $communicator:literal $is_rooted:literal $amount:expr) => {
        MpiRole::Collective { step: TransferStep::$step, mode: $mode, communicator: $communicator, is_rooted: $is_rooted, amount: &$amount }
    };
}

table! {
    uncounted "Init" "Init_thread" => MpiRole::Init;
    uncounted "Finalize" => MpiRole::Finalize;
    uncounted "Abort" => MpiRole::Abort;
    uncounted "Comm_free" "Comm_disconnect" "Cancel" "Iprobe" => Plain;
    uncounted "Comm_dup" => creates(1);
    uncounted "Comm_idup" => MpiRole::Creates { made: 1, origin: Origin::StartedCopy };
    uncounted "Comm_dup_with_info" => creates(2);
    uncounted "Comm_idup_with_info" => MpiRole::Creates { made: 2, origin: Origin::StartedCopy };
    uncounted "Comm_create" "Intercomm_merge" "Cart_sub" => creates(2);
    uncounted "Comm_split" => creates(3);
    uncounted "Comm_create_group" => MpiRole::Creates { made: 3, origin: Origin::Group };
    uncounted "Comm_split_type" => creates(4);
    uncounted "Comm_join" => MpiRole::Creates { made: 1, origin: Origin::Group };
    uncounted "Comm_create_from_group" "Comm_accept" "Comm_connect" => MpiRole::Creates { made: 4, origin: Origin::Group };
    uncounted "Comm_spawn" => MpiRole::Creates { made: 6, origin: Origin::Group };
    uncounted "Comm_spawn_multiple" "Intercomm_create_from_groups" => MpiRole::Creates { made: 7, origin: Origin::Group };
    uncounted "Intercomm_create" => MpiRole::Creates { made: 5, origin: Origin::Bridge };
    uncounted "Cart_create" "Graph_create" => creates(5);
    uncounted "Dist_graph_create" => creates(8);
    uncounted "Dist_graph_create_adjacent" => creates(9);

    counted "Send" "Bsend" "Ssend" "Rsend" => Send(Blocking);
    counted "Isend" "Ibsend" "Issend" "Irsend" => Send(Started);
    counted "Send_init" "Bsend_init" "Ssend_init" "Rsend_init" => Send(Persistent);
    counted "Recv" => Receive(Blocking);
    counted "Irecv" => Receive(Started);
    counted "Recv_init" => Receive(Persistent);
    counted "Sendrecv" => Exchange { mode: Blocking, communicator: 10 };
    counted "Sendrecv_replace" => Exchange { mode: Blocking, communicator: 7 };
    counted "Isendrecv" => Exchange { mode: Started, communicator: 10 };
    counted "Isendrecv_replace" => Exchange { mode: Started, communicator: 7 };
    uncounted "Probe" => Probe { step: TransferStep::Peek, flag: None, status: 3 };
    uncounted "Mprobe" => Probe { step: TransferStep::Receive, flag: None, status: 4 };
    uncounted "Improbe" => Probe { step: TransferStep::Receive, flag: Some(3), status: 5 };
    counted "Mrecv" "Imrecv" => Plain;

    uncounted "Start" => MpiRole::Start;
    uncounted "Startall" => MpiRole::StartAll;
    uncounted "Request_free" => MpiRole::Free;
    uncounted "Wait" => waits(Which::One);
    uncounted "Waitany" => waits(Which::Any);
    uncounted "Waitsome" => waits(Which::Some);
    uncounted "Waitall" => waits(Which::All);
    uncounted "Test" => tests(Which::One);
    uncounted "Testany" => tests(Which::Any);
    uncounted "Testsome" => tests(Which::Some);
    uncounted "Testall" => tests(Which::All);

    counted "Neighbor_allgather" "Neighbor_allgatherv" "Ineighbor_allgather" "Ineighbor_allgatherv" => moves(1);
    counted "Neighbor_alltoall" "Neighbor_alltoallv" "Neighbor_alltoallw" => Plain;
    counted "Ineighbor_alltoall" "Ineighbor_alltoallv" "Ineighbor_alltoallw" => Plain;

    counted "Win_create" "Win_allocate" "Win_allocate_shared" => Plain;
    uncounted "Win_create_dynamic" "Win_free" "Win_fence" "Win_post" "Win_start" "Win_complete" "Win_wait" => Plain;
    uncounted "Win_lock" "Win_unlock" "Win_lock_all" "Win_unlock_all" "Win_sync" => Plain;
    uncounted "Win_flush" "Win_flush_all" "Win_flush_local" "Win_flush_local_all" => Plain;
    uncounted "Fetch_and_op" "Compare_and_swap" => Plain;
    counted "Put" "Get" "Accumulate" "Rput" "Rget" "Raccumulate" => reaches(1, 3);
    counted "Get_accumulate" "Rget_accumulate" => reaches(4, 6);

    uncounted "File_open" "File_close" "File_sync" "File_set_view" "File_set_size" "File_preallocate" => Plain;
    uncounted "File_read_all_end" "File_write_all_end" "File_read_at_all_end" "File_write_at_all_end" => Plain;
    counted "File_read" "File_read_all" "File_read_shared" "File_read_ordered" "File_read_all_begin" => moves(2);
    counted "File_write" "File_write_all" "File_write_shared" "File_write_ordered" "File_write_all_begin" => moves(2);
    counted "File_iread" "File_iread_shared" "File_iwrite" "File_iwrite_shared" => moves(2);
    counted "File_iread_all" "File_iwrite_all" => moves(2);
    counted "File_read_at" "File_read_at_all" "File_read_at_all_begin" "File_iread_at" "File_iread_at_all" => moves(3);
    counted "File_write_at" "File_write_at_all" "File_write_at_all_begin" "File_iwrite_at" "File_iwrite_at_all" => moves(3);

    @collectives
    "Barrier" "Ibarrier" => All 0 false Nothing;
    "Allreduce" "Iallreduce" => All 5 false Items(2);
    "Allgather" "Iallgather" => All 6 false Items(4);
    "Alltoall" "Ialltoall" => All 6 false ForEach(4);
    "Bcast" "Ibcast" => FromRoot 4 true Items(1);
    "Scatter" "Iscatter" => FromRoot 7 true Buffer { buffer: 3, in_place: &Items(1) };
    "Scatterv" "Iscatterv" => FromRoot 8 true Buffer { buffer: 4, in_place: &Own { counts: 1, datatype: 3 } };
    "Reduce" "Ireduce" => Some 6 true Items(2);
    "Gather" "Igather" => Some 7 true Buffer { buffer: 0, in_place: &Items(4) };
    "Gatherv" "Igatherv" => Some 8 true Buffer { buffer: 0, in_place: &Own { counts: 4, datatype: 6 } };
    "Allgatherv" "Iallgatherv" => Some 7 false Own { counts: 4, datatype: 6 };
    "Alltoallv" "Ialltoallv" => Some 8 false Summed { counts: 5, datatype: 7 };
    "Alltoallw" "Ialltoallw" => Some 8 false Mixed { counts: 5, datatypes: 7 };
    "Reduce_scatter" "Ireduce_scatter" => Some 5 false Summed { counts: 2, datatype: 3 };
    "Reduce_scatter_block" "Ireduce_scatter_block" => Some 5 false ForEach(2);
    "Scan" "Iscan" => Some 5 false Items(2);
    "Exscan" "Iexscan" => Some 5 false Items(2);
}
