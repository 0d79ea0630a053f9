//! Collects faults, a bounded number of bounded size, and puts them in document order.

use zeroshot_protocol::text::single_line;

use super::tree::{Id, Tree};
use super::{Fault, Faults};

const MAX_FAULTS: usize = 100;
const MAX_MESSAGE_BYTES: usize = 1000;

/// Why checking stopped early. A fault is not such a reason: it is noted, and checking goes on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    TooManyFaults,
    TooMuchWork,
}

pub type Checked<T = ()> = Result<T, Halt>;

pub struct Report<'a> {
    tree: &'a Tree<'a>,
    faults: Vec<(Option<Id>, Fault)>,
}

impl<'a> Report<'a> {
    pub fn new(tree: &'a Tree<'a>) -> Self {
        Self {
            tree,
            faults: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
    }

    /// Notes a fault of one node.
    pub fn at(&mut self, node: Id, code: &'static str, message: impl AsRef<str>) -> Checked {
        self.add(Some(node), code, message.as_ref())
    }

    /// Notes a fault of the plan, the input or the graph as a whole.
    pub fn overall(&mut self, code: &'static str, message: impl AsRef<str>) -> Checked {
        self.add(None, code, message.as_ref())
    }

    fn add(&mut self, place: Option<Id>, code: &'static str, message: &str) -> Checked {
        if self.faults.len() == MAX_FAULTS {
            return Err(Halt::TooManyFaults);
        }
        let node = place.map(|id| self.tree.name(id).clone());
        let message = single_line(message, MAX_MESSAGE_BYTES);
        self.faults.push((
            place,
            Fault {
                code,
                node,
                message,
            },
        ));
        Ok(())
    }

    pub fn finish(mut self, ending: Checked) -> Result<(), Faults> {
        self.faults.sort_by_key(|(place, _)| *place);
        let mut faults: Vec<_> = self.faults.into_iter().map(|(_, fault)| fault).collect();
        faults.dedup();
        faults.extend(ending.err().map(Halt::fault));
        if faults.is_empty() {
            Ok(())
        } else {
            Err(Faults(faults))
        }
    }
}

impl Halt {
    fn fault(self) -> Fault {
        let (code, message) = match self {
            Self::TooManyFaults => (
                "too-many-faults",
                "there are more faults; mend these and check again",
            ),
            Self::TooMuchWork => (
                "analysis-limit",
                "the graph is too intricate to check; split guards that relate many nodes, and \
                 keep nodes that are tested together next to each other",
            ),
        };
        Fault {
            code,
            node: None,
            message: message.into(),
        }
    }
}
